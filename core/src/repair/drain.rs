//! Which pods a Drain step leaves on the node, because evicting them would lose something.

use std::collections::BTreeSet;

use crate::pod::some_of;

/// What the step's author has agreed to lose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DrainOptions {
    pub delete_unmanaged_pods: bool,
    pub delete_empty_dir_data: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DrainedPod {
    pub has_controller: bool,
    pub has_empty_dir: bool,
    /// It is of a kind that is meant to move by eviction, and loses nothing with its `emptyDir`.
    pub moves_by_eviction: bool,
}

/// The pods that one round of evictions leaves, by name.
#[derive(Debug, Default)]
pub struct LeftPods {
    unmanaged: BTreeSet<String>,
    with_empty_dir: BTreeSet<String>,
}

impl LeftPods {
    /// Whether the pod may be evicted. If not, it is remembered.
    pub fn check(&mut self, name: &str, pod: DrainedPod, options: DrainOptions) -> bool {
        let is_lost = !pod.has_controller && !options.delete_unmanaged_pods;
        let loses_data = pod.has_empty_dir && !pod.moves_by_eviction && !options.delete_empty_dir_data;
        self.unmanaged.extend(is_lost.then(|| name.to_owned()));
        self.with_empty_dir.extend(loses_data.then(|| name.to_owned()));
        !is_lost && !loses_data
    }

    /// For the incident. It does not depend on the order of the pods, or each round would rewrite the incident.
    pub fn explain(&self, is_last_step: bool) -> Option<String> {
        let reasons = [
            (&self.unmanaged, "no controller would replace", "deleteUnmanagedPods"),
            (&self.with_empty_dir, "would lose the data in an emptyDir", "deleteEmptyDirData"),
        ];
        let clauses = reasons.into_iter().filter(|(pods, ..)| !pods.is_empty()).map(|(pods, why, option)| {
            let named = some_of(&Vec::from_iter(pods.iter().cloned()));
            format!("pods that {why} are left: {named} (move them, or set {option} on the step)")
        });
        let mut clauses: Vec<_> = clauses.collect();
        if !clauses.is_empty() && !is_last_step {
            clauses.push("at this step's timeout the next begins, which may stop and delete them".to_owned());
        }
        (!clauses.is_empty()).then(|| clauses.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANAGED: DrainedPod =
        DrainedPod { has_controller: true, has_empty_dir: false, moves_by_eviction: false };
    const WITH_DATA: DrainedPod = DrainedPod { has_empty_dir: true, ..MANAGED };

    #[test]
    fn each_kind_of_loss_needs_its_own_option() {
        let options = [(false, false), (true, false), (false, true), (true, true)].map(
            |(delete_unmanaged_pods, delete_empty_dir_data)| DrainOptions {
                delete_unmanaged_pods,
                delete_empty_dir_data,
            },
        );
        for (pod, evicted) in [
            (MANAGED, [true; 4]),
            (DrainedPod { has_controller: false, ..MANAGED }, [false, true, false, true]),
            (WITH_DATA, [false, false, true, true]),
            (DrainedPod { has_controller: false, ..WITH_DATA }, [false, false, false, true]),
            (DrainedPod { moves_by_eviction: true, ..WITH_DATA }, [true; 4]),
            (
                DrainedPod { moves_by_eviction: true, has_controller: false, ..WITH_DATA },
                [false, true, false, true],
            ),
        ] {
            assert_eq!(options.map(|it| LeftPods::default().check("a/b", pod, it)), evicted, "{pod:?}");
        }
    }

    #[test]
    fn the_message_names_a_few_pods_and_warns_of_a_later_step() {
        let mut left = LeftPods::default();
        assert_eq!(left.explain(false), None);
        for name in ["e", "d", "c", "b", "a"] {
            left.check(name, WITH_DATA, DrainOptions::default());
        }
        let [last, earlier] = [true, false].map(|is_last| left.explain(is_last).unwrap());
        assert!(
            last.ends_with("a, b, c and 2 more (move them, or set deleteEmptyDirData on the step)"),
            "{last}"
        );
        assert!(earlier.ends_with("may stop and delete them"), "{earlier}");
    }
}
