mod timing;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Action::{Check, Close, Open, Pet, SetTimeout, TestClose};
use super::*;
use crate::report::WatchdogState::{Closed, Holding, Idle, Unusable};

const TERMS: Terms = Terms { lease: Duration::from_secs(5), timeout: Duration::from_secs(3) };
const SET: Action = SetTimeout(TERMS.timeout);
const WITNESSES: [&str; 4] = ["a", "b", "c", "d"];

fn arming(generation: Generation, armed: bool) -> Option<Arming> {
    Some(Arming { generation, armed, terms: TERMS, witnesses: WITNESSES.map(NodeUid::from).into() })
}

fn grantor(name: &str) -> Grantor {
    if name == "leader" { Grantor::Leader } else { Grantor::Witness(name.into()) }
}

/// A holder with its clock, and a device that fails at one action.
struct Node {
    holder: Holder,
    now: Mono,
    fails: Option<Action>,
}

impl Node {
    /// A new process that has been told `first`, and has not read the API yet.
    fn restarted_with(first: Option<Arming>) -> Self {
        let now = Mono::from_boot(Duration::from_secs(100));
        let mut node = Self { holder: Holder::default(), now, fails: None };
        assert_eq!(node.assign(first).run(), [Check]);
        node
    }

    /// The same, once it has read a record that agrees.
    fn started_with(first: Option<Arming>) -> Self {
        let mut node = Self::restarted_with(first.clone());
        node.finds(first.map(|arming| arming.generation));
        node
    }

    fn finds(&mut self, active: Option<Generation>) -> &mut Self {
        self.holder.found_on_record(active, self.now);
        self
    }

    fn offered() -> Self {
        let mut node = Self::started_with(None);
        node.assign(arming(1, false));
        node
    }

    fn holding() -> Self {
        let mut node = Self::offered();
        assert_eq!(node.grant(&["a", "b"]).run(), [Check, Open, TestClose, Open, SET]);
        node.assign(arming(1, true));
        node
    }

    fn assign(&mut self, arming: Option<Arming>) -> &mut Self {
        self.holder.assign(arming, self.now);
        self
    }

    fn grant(&mut self, by: &[&str]) -> &mut Self {
        let generation = self.holder.generation().unwrap();
        by.iter().for_each(|name| self.holder.granted(&grantor(name), generation, self.now, self.now));
        self
    }

    fn wait(&mut self, millis: u64) -> &mut Self {
        self.now = self.now + Duration::from_millis(millis);
        self
    }

    fn release(&mut self, generation: Generation) -> &mut Self {
        self.holder.release(generation);
        self
    }

    fn step(&mut self) -> Option<Action> {
        let action = self.holder.begin(self.now)?;
        self.holder.finish(if self.fails == Some(action) { Err("broken".into()) } else { Ok(()) }, self.now);
        Some(action)
    }

    fn run(&mut self) -> Vec<Action> {
        std::iter::from_fn(|| self.step()).take(10).collect()
    }

    fn in_doubt(&self) -> Option<Generation> {
        self.holder.in_doubt(self.now)
    }
}

#[test]
fn an_offer_is_opened_only_while_half_of_the_witnesses_grant() {
    let mut node = Node::offered();
    assert_eq!(node.grant(&["leader", "a", "a", "stranger"]).run(), [Check]);
    assert_eq!(node.holder.state(), Idle);
    assert_eq!(node.grant(&["b"]).run(), [Open, TestClose, Open, SET]);
    assert_eq!(node.holder.state(), Holding(1));
}

#[test]
fn either_the_leader_or_the_witnesses_keep_it_petted_and_one_witness_does_not() {
    for (by, petted) in [(&["leader"][..], true), (&["c", "d"], true), (&["a"], false)] {
        let mut node = Node::holding();
        assert_eq!(node.wait(5_000).run(), []);
        assert_eq!(node.grant(by).run() == [Pet], petted, "{by:?}");
    }
}

#[test]
fn it_says_when_only_the_leader_has_granted_for_a_whole_lease() {
    let lacks = |node: &mut Node| node.holder.lacks_witnesses(node.now);
    let mut resumed = Node::started_with(arming(1, true));
    assert_eq!(resumed.grant(&["leader"]).run(), [Open, SET]);
    for node in [&mut Node::holding(), &mut resumed] {
        assert!(!lacks(node.wait(4_999)));
        assert!(lacks(node.wait(1).grant(&["leader", "a"])));
        assert!(!lacks(node.grant(&["b"])));
    }
    assert!(!lacks(Node::offered().wait(5_000)));
}

#[test]
fn a_lease_runs_from_the_request_and_no_other_grant_extends_it() {
    let mut node = Node::holding();
    let asked_at = node.now;
    let now = node.wait(5_000).now;
    node.holder.granted(&Grantor::Leader, 1, asked_at, now);
    node.holder.granted(&Grantor::Leader, 1, now + Duration::from_secs(1), now);
    node.holder.granted(&Grantor::Leader, 2, now, now);
    assert_eq!(node.run(), []);
}

#[test]
fn the_leaders_grant_to_an_earlier_generation_does_not_carry_over() {
    let mut node = Node::started_with(None);
    let asked_at = node.now;
    node.wait(1).assign(arming(2, true));
    node.holder.granted(&Grantor::Leader, 2, asked_at, node.now);
    assert_eq!(node.run(), []);
}

#[test]
fn each_opening_and_setting_the_timeout_take_their_own_check_of_the_lease() {
    let mut node = Node::offered();
    node.grant(&["a", "b"]);
    assert_eq!([node.step(), node.step()], [Some(Check), Some(Open)]);
    assert_eq!(node.wait(5_000).run(), [TestClose]);
    assert_eq!(node.grant(&["a", "b"]).step(), Some(Open));
    assert_eq!(node.wait(5_000).run(), []);
}

#[test]
fn an_assignment_alone_never_closes_the_device() {
    let mut node = Node::holding();
    assert_eq!(node.in_doubt(), None);
    assert_eq!(node.assign(arming(2, false)).wait(500).run(), [Pet]);
    assert_eq!((node.holder.generation(), node.in_doubt()), (Some(1), Some(1)));

    assert_eq!(node.release(1).run(), [Close, Check]);
    assert_eq!(node.holder.state(), Closed(1));
    assert_eq!(node.grant(&["a", "b"]).run(), [Open, TestClose, Open, SET]);
    assert_eq!(node.release(1).run(), [], "a late answer about the old generation");
    assert_eq!(node.holder.state(), Holding(2));
}

#[test]
fn a_closed_generation_is_never_opened_again() {
    let mut node = Node::holding();
    assert_eq!(node.release(1).run(), [Close]);
    assert_eq!(node.assign(arming(1, true)).holder.generation(), None);
    assert!(!node.holder.is_engaged());
}

#[test]
fn the_api_is_read_when_the_lease_runs_short_and_when_the_agent_must_stop() {
    let mut node = Node::holding();
    assert_eq!(node.wait(2_501).in_doubt(), Some(1));
    assert_eq!(node.grant(&["leader"]).in_doubt(), None);
    node.holder.stop();
    assert_eq!(node.in_doubt(), Some(1));

    let mut node = Node::offered();
    node.holder.stop();
    assert_eq!(node.grant(&["a", "b"]).run(), [Check]);
}

#[test]
fn after_a_crash_an_armed_generation_resumes_under_any_lease() {
    let mut node = Node::started_with(arming(1, true));
    assert_eq!((node.run(), node.in_doubt()), (vec![], Some(1)));
    assert_eq!(node.grant(&["leader"]).run(), [Open, SET]);
}

#[test]
fn after_a_crash_a_disarmed_generations_timer_is_stopped() {
    assert_eq!(Node::started_with(None).release(1).run(), [Close]);
    let mut node = Node::started_with(arming(1, false));
    assert_eq!(node.assign(None).in_doubt(), Some(1));
}

#[test]
fn after_a_crash_only_the_generation_on_record_is_taken_up() {
    for outdated in [arming(1, true), arming(1, false), arming(3, true)] {
        let mut node = Node::restarted_with(outdated.clone());
        assert_eq!(node.holder.generation(), None);
        assert_eq!(node.finds(Some(2)).holder.generation(), None);
        assert_eq!(node.assign(arming(2, true)).grant(&["leader"]).run(), [Open, SET]);
        assert_eq!(node.assign(outdated).holder.state(), Holding(2));
    }
}

#[test]
fn after_a_crash_an_outdated_offer_does_not_stop_the_timer_for_a_test_close() {
    let mut node = Node::restarted_with(None);
    node.finds(Some(1)).assign(arming(1, false));
    assert_eq!(node.grant(&["a", "b"]).run(), [Check, Open, SET]);
}

#[test]
fn offers_are_taken_up_once_the_record_is_inactive() {
    let mut node = Node::restarted_with(arming(2, false));
    assert_eq!(node.finds(None).grant(&["a", "b"]).run(), [Check, Open, TestClose, Open, SET]);

    let mut node = Node::restarted_with(arming(1, true));
    node.finds(Some(1)).assign(arming(2, false));
    assert_eq!(node.release(1).run(), [Close, Check]);
    assert_eq!(node.holder.generation(), Some(2));
}

#[test]
fn a_timeout_that_was_set_after_the_lease_ran_out_is_not_reported_as_held() {
    let mut node = Node::offered();
    node.grant(&["a", "b"]);
    assert_eq!([(); 4].map(|()| node.step()), [Check, Open, TestClose, Open].map(Some));
    assert_eq!(node.holder.begin(node.now), Some(SET));
    let now = node.wait(50_000).now;
    node.holder.finish(Ok(()), now);
    assert_eq!(node.holder.state(), Idle);
    assert_eq!((node.grant(&["leader"]).run(), node.holder.state()), (vec![SET], Holding(1)));
}

#[test]
fn a_device_that_keeps_refusing_is_tried_ever_less_often() {
    for fails in [Open, SET] {
        let mut node = Node { fails: Some(fails), ..Node::started_with(None) };
        for (generation, rest_ms) in [(1, 10_000), (2, 20_000), (3, 40_000)] {
            assert!(node.assign(arming(generation, false)).grant(&["a", "b"]).run().contains(&fails));
            assert_eq!(node.assign(None).wait(rest_ms - 1).run(), []);
            assert_eq!(node.holder.state(), Unusable("broken".into()));
            assert_eq!(node.wait(1).run(), [Check]);
        }
    }
}

#[test]
fn a_wrong_timeout_closes_a_fresh_offer_and_is_forgotten_in_time() {
    let mut node = Node { fails: Some(SET), ..Node::offered() };
    assert_eq!(node.grant(&["a", "b"]).run(), [Check, Open, TestClose, Open, SET, Close]);
    assert_eq!(node.holder.state(), Unusable("broken".into()));
    assert_eq!(node.wait(10_000).run(), [Check]);
    assert_eq!(node.holder.state(), Closed(1));
}

#[test]
fn a_wrong_timeout_never_closes_what_may_be_armed() {
    for armed in [true, false] {
        let mut node = Node { fails: Some(SET), ..Node::started_with(arming(1, armed)) };
        assert_eq!(node.grant(&["a", "b"]).run().last(), Some(&SET));
        assert_eq!(node.wait(500).run(), [Pet]);
        assert_eq!(node.holder.state(), Unusable("broken".into()));
    }
}

#[test]
fn an_unfit_device_is_not_opened_until_it_is_fixed() {
    let mut node = Node { fails: Some(Check), ..Node::offered() };
    assert_eq!(node.grant(&["a", "b"]).run(), [Check]);
    node.fails = None;
    assert_eq!(node.wait(10_000).grant(&["a", "b"]).run(), [Check, Open, TestClose, Open, SET]);
}

#[test]
fn a_device_that_will_not_stop_is_fed_and_never_held_again() {
    let mut node = Node { fails: Some(Close), ..Node::holding() };
    assert_eq!(node.release(1).run(), [Close]);
    assert_eq!(node.assign(arming(2, false)).wait(60_000).run(), [Pet]);
    assert_eq!((node.holder.generation(), node.holder.state()), (None, Unusable("broken".into())));
}

#[test]
fn a_device_that_fails_its_test_close_is_fed_and_never_held_at_all() {
    let mut node = Node { fails: Some(TestClose), ..Node::offered() };
    assert_eq!(node.grant(&["a", "b"]).run(), [Check, Open, TestClose]);
    assert_eq!(node.assign(None).wait(60_000).run(), [Pet]);
    assert_eq!((node.holder.generation(), node.holder.state()), (None, Unusable("broken".into())));
}

#[derive(Clone, Debug)]
enum Event {
    Assign(Option<(Generation, bool)>),
    Grant { by: usize, age_ms: u64 },
    Release(Generation),
    Wait(u64),
    Begin,
    Finish { done: bool },
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        2 => prop::option::of((1..4_u64, any::<bool>())).prop_map(Event::Assign),
        10 => (0..=WITNESSES.len(), prop_oneof![Just(0), 0..6_000_u64])
            .prop_map(|(by, age_ms)| Event::Grant { by, age_ms }),
        1 => (1..4_u64).prop_map(Event::Release),
        3 => (0..3_000_u64).prop_map(Event::Wait),
        10 => Just(Event::Begin),
        10 => prop::bool::weighted(0.9).prop_map(|done| Event::Finish { done }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_pet_without_a_lease_and_no_close_of_a_held_generation_without_permission(
        events in prop::collection::vec(event(), 0..300),
    ) {
        let Node { mut holder, mut now, .. } = Node::started_with(None);
        let (mut grants, mut doing, mut unstoppable) = (vec![], None, false);
        let [mut held, mut released, mut closed] = [(); 3].map(|()| BTreeSet::new());
        for event in events {
            let generation = holder.generation();
            match event {
                Event::Assign(given) => holder.assign(given.and_then(|(g, armed)| arming(g, armed)), now),
                Event::Wait(millis) => now = now + Duration::from_millis(millis),
                Event::Release(generation) => {
                    holder.release(generation);
                    released.insert(Some(generation));
                }
                Event::Grant { by, age_ms } => {
                    let name = WITNESSES.get(by).unwrap_or(&"leader");
                    let asked_at = now.minus(Duration::from_millis(age_ms));
                    holder.granted(&grantor(name), generation.unwrap_or(0), asked_at, now);
                    grants.push((generation, *name, asked_at + TERMS.lease));
                }
                Event::Begin => {
                    let Some(action) = holder.begin(now) else { continue };
                    doing = Some(action);
                    let live = grants.iter().filter(|(of, _, end)| *of == generation && now < *end);
                    let live: BTreeSet<_> = live.map(|(_, name, _)| *name).collect();
                    match action {
                        Check => {}
                        Pet if unstoppable => {}
                        Open | SetTimeout(_) | Pet => {
                            prop_assert!(live.contains("leader") || live.len() >= 2, "{action:?} with {live:?}");
                            prop_assert!(!closed.contains(&generation));
                        }
                        TestClose => prop_assert!(!held.contains(&generation)),
                        Close => {
                            prop_assert!(released.contains(&generation) || !held.contains(&generation));
                            closed.extend(generation.map(Some));
                        }
                    }
                }
                Event::Finish { done } => {
                    unstoppable |= matches!(doing.take(), Some(Close | TestClose)) && !done;
                    holder.finish(if done { Ok(()) } else { Err("broken".into()) }, now);
                }
            }
            if let Holding(generation) = holder.state() {
                held.insert(Some(generation));
            }
        }
    }
}
