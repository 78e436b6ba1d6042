//! Workloads that need more than a deleted pod. Each kind has a folder.

pub mod kubevirt;
pub mod patroni;

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::cluster::Cluster;
use crate::policy::{Mode, Pause, Policy};

/// Labels or annotations.
pub type Entries = BTreeMap<String, String>;

/// Whether a controller may act, or only say what it would do. A greater value allows more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EffectiveMode {
    Observing,
    Paused,
    Acting,
}

impl EffectiveMode {
    pub fn of(cluster: &Cluster, policy: &Policy, node: Pause, now: Timestamp) -> Self {
        match policy.mode {
            Mode::Observe => Self::Observing,
            Mode::Enforce if [node, policy.pause, cluster.pause].iter().any(|it| it.holds(now)) => {
                Self::Paused
            }
            Mode::Enforce => Self::Acting,
        }
    }

    /// Why nothing is done, as the end of "would ..., but".
    pub fn restraint(self) -> Option<&'static str> {
        match self {
            Self::Observing => Some("the policy is in Observe mode"),
            Self::Paused => Some("a pause holds it back"),
            Self::Acting => None,
        }
    }
}

#[cfg(test)]
fn entries(pairs: &[(&str, &str)]) -> Entries {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timing::Transport;

    #[test]
    fn observe_mode_and_each_pause_hold_a_controller_back() {
        let effective_mode = |mode, [node, policy, everything]: [Pause; 3]| {
            let mut cluster = Cluster::default();
            cluster.pause = everything;
            let policy = Policy { mode, pause: policy, ..Policy::defaults(Transport::Grpc) };
            EffectiveMode::of(&cluster, &policy, node, Timestamp::UNIX_EPOCH)
        };
        let (no, yes) = (Pause::None, Pause::Indefinite);
        assert_eq!(effective_mode(Mode::Enforce, [no, no, no]), EffectiveMode::Acting);
        assert_eq!(effective_mode(Mode::Observe, [no, no, no]), EffectiveMode::Observing);
        for pauses in [[yes, no, no], [no, yes, no], [no, no, yes]] {
            assert_eq!(effective_mode(Mode::Enforce, pauses), EffectiveMode::Paused);
        }
    }
}
