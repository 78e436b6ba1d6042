//! Which control-plane Machines each check is remediating, so that all checks together remediate one at a time.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use super::Key;

/// `None` for a check whose remediation objects have not been listed in this term.
type Remediating = BTreeMap<Key, Option<BTreeSet<String>>>;

#[derive(Default)]
pub struct ControlPlaneLock(Mutex<Remediating>);

impl ControlPlaneLock {
    /// False if the check is registered already.
    pub fn register(&self, key: &Key) -> bool {
        let mut all = self.0.lock();
        !all.contains_key(key) && all.insert(key.clone(), None).is_none()
    }

    pub fn unregister(&self, key: &Key) {
        self.0.lock().remove(key);
    }

    /// Gives `decide` the Machines that the other checks are remediating, and this check's own entry to update.
    pub fn take<T>(
        &self,
        key: &Key,
        decide: impl FnOnce(&BTreeSet<String>, &mut Option<BTreeSet<String>>) -> T,
    ) -> T {
        let mut all = self.0.lock();
        let others =
            all.iter().filter(|(other, _)| *other != key).flat_map(|((namespace, name), machines)| {
                machines
                    .clone()
                    .unwrap_or_else(|| [format!("the check {namespace}/{name} to be read")].into())
            });
        decide(&others.collect(), all.entry(key.clone()).or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_holds_the_lock_until_its_objects_are_listed() {
        let (control_plane, [a, b]) =
            (ControlPlaneLock::default(), ["a", "b"].map(|name| ("ns".to_owned(), name.to_owned())));
        assert!(control_plane.register(&a) && control_plane.register(&b) && !control_plane.register(&a));
        let seen_by_a = || control_plane.take(&a, |others, _| Vec::from_iter(others.clone()));
        assert_eq!(seen_by_a(), ["the check ns/b to be read"]);
        control_plane.take(&b, |_, own| *own = Some(["m".to_owned()].into()));
        assert_eq!(seen_by_a(), ["m"]);
        control_plane.unregister(&b);
        assert!(seen_by_a().is_empty());
    }
}
