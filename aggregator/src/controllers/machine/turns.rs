//! Which control-plane Machines each check has in hand, so that all checks together remediate one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Key;

/// `None` for a check whose remediation objects have not been listed in this term.
type InHand = BTreeMap<Key, Option<BTreeSet<String>>>;

#[derive(Default)]
pub struct Turns(Mutex<InHand>);

impl Turns {
    /// False if the check has joined already.
    pub fn join(&self, key: &Key) -> bool {
        let mut all = self.lock();
        !all.contains_key(key) && all.insert(key.clone(), None).is_none()
    }

    pub fn leave(&self, key: &Key) {
        self.lock().remove(key);
    }

    /// Gives `decide` what the other checks have in hand, and this check's own entry to bring up to date.
    pub fn take<T>(
        &self,
        key: &Key,
        decide: impl FnOnce(&BTreeSet<String>, &mut Option<BTreeSet<String>>) -> T,
    ) -> T {
        let mut all = self.lock();
        let others =
            all.iter().filter(|(other, _)| *other != key).flat_map(|((namespace, name), machines)| {
                machines
                    .clone()
                    .unwrap_or_else(|| [format!("the check {namespace}/{name} to be read")].into())
            });
        decide(&others.collect(), all.entry(key.clone()).or_default())
    }

    fn lock(&self) -> MutexGuard<'_, InHand> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_that_has_not_been_read_holds_the_turn_until_it_has() {
        let (turns, [a, b]) = (Turns::default(), ["a", "b"].map(|name| ("ns".to_owned(), name.to_owned())));
        assert!(turns.join(&a) && turns.join(&b) && !turns.join(&a));
        let seen_by_a = || turns.take(&a, |others, _| Vec::from_iter(others.clone()));
        assert_eq!(seen_by_a(), ["the check ns/b to be read"]);
        turns.take(&b, |_, own| *own = Some(["m".to_owned()].into()));
        assert_eq!(seen_by_a(), ["m"]);
        turns.leave(&b);
        assert!(seen_by_a().is_empty());
    }
}
