//! What the recorder makes of each kind of silence.

use std::collections::BTreeSet;
use std::time::Duration;

use fencepost_core::cluster::TICK;
use fencepost_core::device::PowerState;
use fencepost_core::history::{Advice, ENOUGH_HISTORY, History, Kind, Recorder};
use fencepost_core::node::Maintenance;
use fencepost_core::policy::{Mode, Policy};
use fencepost_core::timing::{Profile, Timing, Transport};
use jiff::Timestamp;

use crate::world::{AGGREGATOR, World, secs};

struct Recorded {
    world: World,
    recorder: Recorder,
    since: Timestamp,
}

impl Recorded {
    fn new(world: World) -> Self {
        let mut recorded = Self { since: world.now().wall, world, recorder: Recorder::default() };
        recorded.run(secs(1));
        recorded
    }

    /// As a cluster with no policy is.
    fn observed() -> Self {
        let timing = Timing::of(Profile::Balanced, Transport::Grpc);
        Self::new(World::under(|policy| (policy.mode, policy.timing) = (Mode::Observe, timing)))
    }

    fn run(&mut self, duration: Duration) {
        for _ in 0..duration.as_millis() / TICK.as_millis() {
            let stalled = self.world.cluster.was_paused(self.world.now().mono + TICK);
            self.world.tick();
            if !self.world.stalled {
                self.recorder.observe(&self.world.cluster, stalled, self.world.now());
            }
        }
    }

    fn partition(&mut self, island: &[usize], seconds: u64) {
        self.world.partition(island);
        self.run(secs(seconds));
        self.world.heal();
        self.run(secs(5));
    }

    fn history(&self) -> History {
        let (mut history, now) = (History::new(self.since), self.world.now().wall);
        history.add(self.recorder.news(now), &BTreeSet::new(), now);
        history
    }

    fn kinds(&self) -> Vec<Kind> {
        self.history().silences.iter().map(|silence| silence.kind()).collect()
    }

    fn would_have_fenced(&self) -> [usize; 3] {
        Advice::of(&self.history(), Transport::Grpc, secs(2)).profiles.map(|it| it.would_have_fenced)
    }
}

#[test]
fn near_misses_are_recorded_with_the_profiles_that_would_have_fenced_them() {
    let mut recorded = Recorded::observed();
    for (node, seconds) in [(0, 4), (1, 6), (0, 14)] {
        recorded.partition(&[node], seconds);
        let length = recorded.history().silences.last().unwrap().length();
        assert!(length.abs_diff(secs(seconds)) <= secs(2), "{seconds} s were recorded as {length:?}");
    }
    assert_eq!(recorded.kinds(), [Kind::NearMiss; 3]);
    assert_eq!(recorded.would_have_fenced(), [3, 1, 0]);
    assert_eq!(recorded.world.incidents.len(), 1, "Balanced itself disagrees");
}

#[test]
fn there_is_nothing_to_store_at_rest_even_while_a_node_stays_dead() {
    let mut recorded = Recorded::observed();
    let has_news_after = |recorded: &mut Recorded, seconds| {
        recorded.recorder.forget(recorded.world.now().mono + TICK);
        recorded.run(secs(seconds));
        recorded.recorder.has_news_to_store()
    };
    assert!(!has_news_after(&mut recorded, 30));
    recorded.world.crash(0);
    assert!(has_news_after(&mut recorded, 70));
    assert!(!has_news_after(&mut recorded, 70));
    assert_eq!((recorded.kinds(), recorded.would_have_fenced()), (vec![Kind::Ongoing], [1, 1, 1]));
}

#[test]
fn a_replica_that_is_paused_or_cut_off_records_a_gap_and_no_silence() {
    let mut recorded = Recorded::observed();
    recorded.world.skip(secs(100));
    recorded.run(secs(5));
    (0..5).for_each(|node| recorded.world.cut(node, [AGGREGATOR]));
    recorded.run(secs(40));
    recorded.world.heal();
    recorded.run(secs(5));
    assert_eq!(recorded.kinds(), []);
    let watched = recorded.history().watched(recorded.world.now().wall);
    assert!(watched < secs(20), "{watched:?}");
}

#[test]
fn a_silence_does_not_grow_while_the_replica_cannot_hear() {
    let mut recorded = Recorded::observed();
    recorded.world.partition(&[0]);
    recorded.run(secs(4));
    recorded.world.stalled = true;
    recorded.world.heal();
    recorded.run(secs(30));
    recorded.world.stalled = false;
    recorded.run(secs(5));
    assert_eq!((recorded.kinds(), recorded.would_have_fenced()), (vec![Kind::NearMiss], [1, 0, 0]));
}

#[test]
fn maintenance_reboots_and_lost_power_are_no_near_misses() {
    let mut recorded = Recorded::observed();
    recorded.world.machines[0].facts.maintenance = Some(Maintenance::Cordoned);
    recorded.partition(&[0], 15);
    recorded.world.crash(1);
    recorded.run(secs(15));
    recorded.world.reboot(1);
    recorded.run(secs(20));
    recorded.world.set_power(2, PowerState::Off);
    recorded.run(secs(5));
    recorded.world.set_power(2, PowerState::On);
    recorded.run(secs(20));
    assert_eq!(recorded.kinds(), [Kind::Planned, Kind::Rebooted, Kind::PowerLost]);
    assert_eq!(recorded.would_have_fenced(), [2, 2, 1]);
}

#[test]
fn a_fence_that_was_asked_for_is_planned_and_any_other_is_not() {
    let mut recorded = Recorded::new(World::of(5));
    recorded.world.request(0, |requests| requests.fence = true);
    recorded.run(secs(40));
    recorded.world.crash(1);
    recorded.run(secs(40));
    assert_eq!((recorded.kinds(), recorded.would_have_fenced()), (vec![Kind::Planned, Kind::Fenced], [1; 3]));
}

#[test]
fn a_silence_that_the_budget_or_the_kubelet_would_have_spared_is_not_counted() {
    let mut recorded = Recorded::observed();
    recorded.partition(&[0, 1], 15);
    assert_eq!((recorded.kinds().len(), recorded.would_have_fenced()), (2, [0; 3]));

    recorded.world.hide(0, 1..5);
    recorded.world.cut(0, (1..5).chain([AGGREGATOR]));
    recorded.run(secs(70));
    assert_eq!((recorded.kinds().len(), &recorded.would_have_fenced()[1..]), (3, &[0, 0][..]));
}

#[test]
fn a_hung_node_counts_from_its_last_heartbeat() {
    let mut recorded = Recorded::observed();
    recorded.world.freeze(0);
    recorded.run(secs(20));
    recorded.world.kubernetes_loses(0);
    recorded.run(secs(5));
    assert_eq!(recorded.would_have_fenced(), [1, 1, 0]);
}

#[test]
fn a_node_that_falls_silent_later_spares_the_first_only_once_the_budget_would_count_it() {
    let mut recorded = Recorded::observed();
    recorded.world.partition(&[0]);
    recorded.run(secs(9));
    recorded.partition(&[0, 1], 7);
    assert_eq!(recorded.would_have_fenced(), [1, 1, 0]);
}

#[test]
fn faster_probes_count_only_after_a_week_of_their_own() {
    let on = |profile| move |policy: &mut Policy| policy.timing = Timing::of(profile, Transport::Grpc);
    let mut recorded = Recorded::new(World::under(on(Profile::Cautious)));
    recorded.run(secs(5));
    assert_eq!(recorded.history().slower_probes, None);
    recorded.world.set_policy(on(Profile::Balanced));
    recorded.run(secs(5));
    let (history, now) = (recorded.history(), recorded.world.now().wall);
    assert_eq!([now, now + ENOUGH_HISTORY].map(|at| history.shortest_seen(secs(2), at)), [secs(4), secs(2)]);
}
