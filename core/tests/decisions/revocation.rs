//! The countdown from the last grant to the reset. Here T is 15 s, and three of four witnesses must promise.

use std::time::Duration;

use fencepost_core::policy::Method;
use fencepost_core::report::{Promise, Report};
use fencepost_core::time::Mono;
use fencepost_core::watchdog::arming::Arming;
use fencepost_core::watchdog::revoke::{Countdown, LeaseIssuer};

use crate::world::{World, ms, secs, uid};

const T: Duration = secs(15);

/// Time stands still at `now`, and the leader has just begun to revoke `n0`'s lease.
struct Revoking {
    world: World,
    arming: Arming,
    now: Mono,
}

impl Revoking {
    fn by_leader_of(age: Duration) -> Self {
        let mut world = World::fencing_by(&[Method::Watchdog]);
        let (arming, now) = (world.cluster.armings[&uid(0)].clone(), world.now().mono);
        world.cluster.lease_issuer.insert(LeaseIssuer::new(now.minus(age), 7)).revoke(&uid(0), &arming, now);
        Self { world, arming, now }
    }

    fn lease_issuer(&mut self) -> &mut LeaseIssuer {
        self.world.cluster.lease_issuer.as_mut().expect("a leader")
    }

    fn id(&mut self) -> u64 {
        self.lease_issuer().revocation_id(&uid(0)).expect("a revocation")
    }

    fn promise(
        &mut self,
        revocation: u64,
        witnesses: impl IntoIterator<Item = usize>,
        since_last_grant: Duration,
    ) {
        for witness in witnesses {
            let promises = vec![Promise { revocation, since_last_grant }];
            let report = Report { promises, ..self.world.next_report(witness) };
            self.world.cluster.hear(&uid(witness), report, self.now).expect("a fresh report");
        }
    }

    fn promised(mut self) -> Self {
        let id = self.id();
        self.promise(id, 1..5, Duration::MAX);
        self
    }

    fn countdown(&mut self, after: Duration) -> Countdown {
        let (arming, now) = (self.arming.clone(), self.now + after);
        self.lease_issuer().countdown(&uid(0), &arming, now)
    }
}

#[test]
fn the_reset_comes_t_after_the_last_grant_of_the_earliest_majority() {
    let mut it = Revoking::by_leader_of(secs(100));
    let id = it.id();
    it.promise(id, [1, 2], secs(9));
    assert_eq!(it.countdown(ms(0)), Countdown::Promises { have: 2, need: 3 });
    it.promise(id, [3], secs(1));
    assert_eq!(it.countdown(ms(0)), Countdown::ResetBy(it.now + secs(14)));
    it.promise(id, [4], secs(4));
    assert_eq!(it.countdown(ms(0)), Countdown::ResetBy(it.now + secs(11)));
}

#[test]
fn a_new_leader_counts_its_election_as_the_last_grant() {
    let mut it = Revoking::by_leader_of(secs(2)).promised();
    assert_eq!(it.countdown(ms(0)), Countdown::ResetBy(it.now + secs(13)));
}

#[test]
fn the_leader_grants_unless_it_is_revoking_and_its_own_last_grant_counts() {
    let mut it = Revoking::by_leader_of(secs(100));
    let (arming, now) = (it.arming.clone(), it.now);
    assert!(!it.lease_issuer().grant(&uid(0), now));
    assert!(it.lease_issuer().cancel_revocation(&uid(0)) && it.lease_issuer().grant(&uid(0), now));
    it.lease_issuer().revoke(&uid(0), &arming, now);
    assert_eq!(it.promised().countdown(ms(0)), Countdown::ResetBy(now + T));
}

#[test]
fn only_a_witness_that_answers_this_revocation_counts_and_only_once() {
    let mut it = Revoking::by_leader_of(secs(100));
    let id = it.id();
    it.promise(id, [0, 1, 1, 1], secs(9));
    it.promise(id + 1, [2, 3, 4], secs(9));
    assert_eq!(it.countdown(ms(0)), Countdown::Promises { have: 1, need: 3 });
}

#[test]
fn promises_are_asked_for_again_before_they_run_out() {
    let mut it = Revoking::by_leader_of(secs(100)).promised();
    let (arming, now, first) = (it.arming.clone(), it.now, it.id());
    assert!(matches!(it.countdown(ms(28_400)), Countdown::ResetBy(_)));
    assert!(!it.lease_issuer().revoke(&uid(0), &arming, now + ms(28_400)));
    assert_eq!(it.countdown(ms(28_500)), Countdown::Promises { have: 0, need: 3 });
    assert!(it.lease_issuer().revoke(&uid(0), &arming, now + ms(28_500)));
    assert_ne!(it.id(), first);
}

#[test]
fn the_witnesses_of_a_node_that_is_gone_are_no_longer_asked_to_promise() {
    let mut it = Revoking::by_leader_of(secs(100));
    it.lease_issuer().forget(&uid(0));
    assert_eq!(it.lease_issuer().revocation_id(&uid(0)), None);
}

#[test]
fn promises_about_one_generation_say_nothing_of_the_next() {
    let mut it = Revoking::by_leader_of(secs(100)).promised();
    it.arming.generation += 1;
    assert_eq!(it.countdown(ms(0)), Countdown::Promises { have: 0, need: 3 });
}
