use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const TERMS: Terms = Terms { lease: Duration::from_secs(5), timeout: Duration::from_secs(3) };
/// The length of a promise under these terms.
const R: u64 = 30;

fn at(seconds: u64) -> Mono {
    Mono::from_boot(Duration::from_secs(seconds))
}

fn ward(holder: &str, generation: Generation, revocation: Option<u64>) -> Ward {
    Ward { holder: holder.into(), generation, terms: TERMS, revocation }
}

fn witness_of_a() -> Witness {
    let mut witness = Witness::new(at(0));
    witness.assign([ward("a", 1, None)], at(0));
    witness
}

/// A request made and received at the same second.
fn ask(witness: &mut Witness, holder: &str, generation: Generation, second: u64) -> Result<(), Refusal> {
    witness.grant(&holder.into(), generation, at(second).uptime(), at(second))
}

fn promise(revocation: u64, seconds: u64) -> Promise {
    Promise { revocation, since_last_grant: Duration::from_secs(seconds) }
}

#[test]
fn a_new_witness_grants_nothing_for_as_long_as_a_promise_lasts() {
    let mut witness = witness_of_a();
    assert_eq!(ask(&mut witness, "a", 1, R - 1), Err(Refusal::JustStarted));
    assert_eq!(ask(&mut witness, "a", 1, R), Ok(()));
}

#[test]
fn only_a_wards_own_generation_is_granted() {
    let mut witness = witness_of_a();
    assert_eq!(ask(&mut witness, "b", 1, 100), Err(Refusal::UnknownHolder));
    assert_eq!(ask(&mut witness, "a", 2, 100), Err(Refusal::UnknownHolder));
    witness.assign([], at(100));
    assert_eq!(ask(&mut witness, "a", 1, 100), Err(Refusal::UnknownHolder));
}

#[test]
fn a_replayed_request_is_refused_but_a_rebooted_holder_is_not() {
    let mut witness = witness_of_a();
    assert_eq!(ask(&mut witness, "a", 1, 100), Ok(()));
    for asked_at in [100, 99] {
        assert_eq!(witness.grant(&"a".into(), 1, at(asked_at).uptime(), at(101)), Err(Refusal::Replayed));
    }
    witness.assign([ward("a", 2, None)], at(102));
    assert_eq!(witness.grant(&"a".into(), 2, at(1).uptime(), at(103)), Ok(()));
}

#[test]
fn a_promise_runs_once_and_then_grants_resume() {
    let mut witness = witness_of_a();
    ask(&mut witness, "a", 1, 100).unwrap();
    for second in [102, 110] {
        witness.assign([ward("a", 1, Some(7))], at(second));
    }
    assert_eq!(witness.promises(at(110)), [promise(7, 10)]);
    assert_eq!(ask(&mut witness, "a", 1, 101 + R), Err(Refusal::Promised));
    assert_eq!(witness.promises(at(102 + R)), []);
    assert_eq!(ask(&mut witness, "a", 1, 102 + R), Ok(()));
}

#[test]
fn the_start_counts_as_a_grant() {
    let mut witness = Witness::new(at(50));
    witness.assign([ward("a", 1, Some(7))], at(52));
    assert_eq!(witness.promises(at(53)), [promise(7, 3)]);
}

#[test]
fn what_is_forgotten_for_lack_of_room_is_still_honoured() {
    let mut witness = witness_of_a();
    ask(&mut witness, "a", 1, 100).unwrap();
    witness.assign([ward("a", 1, Some(7))], at(100));
    for other in 0..2 * MAX_HISTORIES {
        witness.assign([ward(&format!("other-{other}"), 1, Some(8))], at(101));
    }
    assert!(witness.histories.len() <= MAX_HISTORIES && !witness.histories.contains_key(&"a".into()));

    witness.assign([ward("a", 1, None)], at(102));
    assert_eq!(ask(&mut witness, "a", 1, 102), Err(Refusal::Promised));
    witness.assign([ward("a", 1, Some(9))], at(103));
    let promises = witness.promises(at(103));
    assert_eq!((promises.len(), &promises[0]), (MAX_TARGETS, &promise(9, 3)));
}

#[test]
fn memory_stays_bounded_when_many_wards_are_replaced_at_once() {
    let mut witness = witness_of_a();
    for round in 0..10 {
        witness.assign((0..MAX_TARGETS).map(|other| ward(&format!("{round}-{other}"), 1, None)), at(round));
    }
    assert_eq!(witness.histories.len(), MAX_HISTORIES);
}

fn save(witness: &mut Witness, second: u64) -> Vec<SavedWard> {
    let saved = witness.to_save(at(second));
    witness.begin_save();
    witness.finish_save(&saved);
    saved
}

#[test]
fn a_restored_witness_grants_at_once_but_only_the_generation_that_it_was_free_to() {
    let too_new = save(&mut witness_of_a(), R - 1);
    assert_eq!(ask(&mut Witness::restore(&too_new, at(0)), "a", 1, 1), Err(Refusal::JustStarted));

    let mut witness = Witness::restore(&save(&mut witness_of_a(), R), at(0));
    let mut witness = Witness::restore(&save(&mut witness, 1), at(0));
    assert_eq!(ask(&mut witness, "a", 1, 1), Ok(()));
    witness.assign([ward("a", 2, None)], at(2));
    assert_eq!(ask(&mut witness, "a", 2, 2), Err(Refusal::JustStarted));
}

#[test]
fn a_promise_is_reported_only_once_a_restart_would_keep_it() {
    let mut witness = witness_of_a();
    save(&mut witness, 100);
    witness.assign([ward("a", 1, Some(7))], at(100));
    assert_eq!(witness.promises(at(100)), []);
    witness.begin_save();
    assert_eq!(witness.promises(at(100)), []);
    let saved = save(&mut witness, 100);
    assert_eq!(witness.promises(at(100)), [promise(7, 100)]);

    let mut rebooted = Witness::restore(&saved, at(0));
    assert_eq!(ask(&mut rebooted, "a", 1, R - 1), Err(Refusal::JustStarted));
    rebooted.assign([ward("a", 1, Some(8))], at(R));
    assert_eq!(rebooted.promises(at(R)), [], "what it read may not be durable");
}

#[derive(Clone, Debug)]
enum Event {
    Assign(Option<(Generation, Option<u64>)>),
    Ask(Generation),
    Restart,
}

fn events() -> impl Strategy<Value = Vec<(u64, Event)>> {
    let event = prop_oneof![
        4 => prop::option::of((1..3_u64, prop::option::of(0..4_u64))).prop_map(Event::Assign),
        8 => (1..3_u64).prop_map(Event::Ask),
        1 => Just(Event::Restart),
    ];
    prop::collection::vec((0..20_u64, event), 0..80)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn promises_are_true_and_kept_across_assignments_and_restarts(events in events()) {
        let (mut witness, mut now) = (Witness::new(at(0)), 0);
        let (mut last_grant, mut promised_until, mut last_promise) = (0, 0, None);
        for (pause, event) in events {
            now += pause;
            match event {
                Event::Assign(a) => witness.assign(a.map(|(generation, id)| ward("a", generation, id)), at(now)),
                Event::Restart => (witness, last_promise) = (Witness::new(at(now)), None),
                Event::Ask(generation) => {
                    if ask(&mut witness, "a", generation, now).is_ok() {
                        prop_assert!(now >= promised_until);
                        last_grant = now;
                    }
                }
            }
            for promise in witness.promises(at(now)) {
                prop_assert!(promise.since_last_grant <= at(now).since(at(last_grant)));
                if last_promise.replace(promise.revocation) != Some(promise.revocation) {
                    promised_until = now + R;
                }
            }
        }
    }
}
