//! The figures that the manual states, each at its very edge.

use fencepost_core::incident::Phase;
use fencepost_core::node::Maintenance;
use fencepost_core::observers::Ring;
use fencepost_core::time::Now;
use fencepost_core::timing::{Profile, Timing, Transport};
use fencepost_core::verdict::Verdict;

use crate::world::{World, ms, secs, uid};

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;

#[test]
fn a_fence_counts_against_its_policy_for_an_hour_and_against_its_node_for_a_day() {
    let mut world = World::of(5);
    world.set_policy(|it| (it.budget.fences_per_hour, it.budget.fences_per_node_per_day) = (1, 1));
    world.crash(0);
    world.until(|world| world.is_in(0, Phase::Fencing));
    let refusal_after = |seconds| {
        let now = Now { wall: world.now().wall + secs(seconds), ..world.now() };
        world.cluster.ledger.check_rates(world.view(0), false, now).err().map(|it| it.blocked.reason)
    };
    assert_eq!(
        [HOUR - 1, HOUR, 24 * HOUR - 1, 24 * HOUR].map(refusal_after),
        [Some("FencesPerHour"), Some("FencesPerNodePerDay"), Some("FencesPerNodePerDay"), None]
    );
}

#[test]
fn the_maintenance_grace_is_half_an_hour_unless_the_policy_sets_another() {
    let mut world = World::with(5, |world| world.machines[0].facts.maintenance = Some(Maintenance::Cordoned));
    world.crash(0);
    world.until(|world| world.has_open_incident(0));
    let opened_at = world.now().wall;
    world.skip(secs(30 * MINUTE - 5));
    world.until(|world| !world.is_untouched());
    assert_eq!(world.now().wall, opened_at + secs(30 * MINUTE));
}

#[test]
fn a_recovery_is_overdue_ten_minutes_after_the_proof() {
    let mut world = World::with(5, |world| world.machines[0].boot_takes = secs(HOUR));
    world.crash(0);
    world.until(|world| world.is_released(0));
    world.skip(secs(10 * MINUTE - 5));
    world.until(|world| world.is_blocked(0, "RecoveryOverdue"));
    assert_eq!(world.now().wall, world.record(0).proof.as_ref().unwrap().time() + secs(10 * MINUTE));
    world.stays_blocked(0, "RecoveryOverdue", secs(3));
}

#[test]
fn only_a_lease_renewed_more_than_two_probe_intervals_into_the_silence_delays_down() {
    let down_after_a_renewal_at = |into_the_silence| {
        let mut world = World::of(5);
        world.until(|world| world.view(0).judgement.silence.is_zero());
        world.crash(0);
        world.run(into_the_silence);
        world.cluster.see_lease(&uid(0), "renewed".into(), world.now().mono);
        into_the_silence + world.until(|world| world.verdict(0) == Verdict::Down)
    };
    assert_eq!([ms(400), ms(500)].map(down_after_a_renewal_at), [ms(2_500), ms(40_500)]);
}

#[test]
fn reports_come_with_every_probe_over_grpc_and_thrice_in_down_after_over_config_maps() {
    let interval = |transport| Timing::of(Profile::Cautious, transport).report_interval();
    assert_eq!([Transport::Grpc, Transport::ConfigMap].map(interval), [secs(2), secs(20)]);
}

/// During an upgrade, replicas of two releases must agree on who observes whom. This list never changes.
#[test]
fn every_release_picks_the_same_24_candidates_in_the_same_order() {
    let uids: Vec<_> = (0..40).map(uid).collect();
    let ring = Ring::new(uids.iter().map(|uid| (uid, "")));
    let picked = [17, 7, 26, 32, 13, 6, 1, 39, 30, 4, 24, 23, 14, 12, 25, 38, 3, 21, 20, 34, 29, 19, 10, 18];
    assert_eq!(ring.candidates(&uid(0)), picked.map(|node| &uids[node]));
}
