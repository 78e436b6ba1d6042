use super::*;
use crate::timing::{Profile, Transport};

const DAY: u64 = 24 * 60 * 60;

fn at(seconds: u64) -> Timestamp {
    Timestamp::constant(1_900_000_000, 0) + Duration::from_secs(seconds)
}

fn silence(node: &str, from: u64, seconds: u64, ending: Ending) -> Silence {
    let (millis, until) = (seconds * 1_000, at(from + seconds));
    Silence {
        node: node.into(),
        from: at(from),
        until,
        millis,
        fenceable_millis: millis,
        ending,
        ..Silence::default()
    }
}

fn add(history: &mut History, silences: impl IntoIterator<Item = Silence>, now: u64) {
    history.add(
        News { silences: silences.into_iter().collect(), ..News::default() },
        &BTreeSet::new(),
        at(now),
    );
}

fn history_of(silences: impl IntoIterator<Item = Silence>) -> History {
    let mut history = History::new(at(0));
    add(&mut history, silences, DAY);
    history
}

fn advice(history: &History) -> Advice {
    Advice::of(history, Transport::Grpc, Duration::from_secs(2))
}

fn counts(history: &History) -> [(usize, usize); 3] {
    advice(history).profiles.map(|it| (it.would_have_fenced, it.needlessly))
}

#[test]
fn only_near_misses_make_the_safe_down_after_longer() {
    let blips =
        [(0, 3), (100, 6), (200, 12)].map(|(from, length)| silence("n1", from, length, Ending::CameBack));
    let mut history = history_of(blips);
    assert_eq!(counts(&history), [(3, 3), (1, 1), (0, 0)]);
    let others = [
        Silence { planned: true, ..silence("n2", 0, 200, Ending::CameBack) },
        silence("n3", 0, 40, Ending::Rebooted),
        silence("n4", 0, 3_600, Ending::CameBack),
        Silence { off: true, ..silence("n5", 0, 1, Ending::Rebooted) },
    ];
    add(&mut history, others, DAY);
    assert_eq!(counts(&history), [(6, 3), (4, 1), (2, 0)]);
    let advice = advice(&history);
    assert_eq!(advice.shortest_safe, Duration::from_secs(15));
    assert_eq!((advice.profile, advice.base_profile), (Some(Profile::Cautious), Profile::Balanced));
}

#[test]
fn a_calm_history_supports_no_profile_faster_than_it_could_see_or_run() {
    let profile = |transport, seen| Advice::of(&history_of([]), transport, Duration::from_secs(seen)).profile;
    assert_eq!(profile(Transport::Grpc, 2), Some(Profile::Fast));
    assert_eq!(profile(Transport::Grpc, 4), Some(Profile::Balanced));
    assert_eq!(profile(Transport::ConfigMap, 2), Some(Profile::Balanced));
    assert_eq!(advice(&history_of([silence("n1", 0, 90, Ending::CameBack)])).profile, None);
}

#[test]
fn a_silence_that_two_replicas_saw_counts_once() {
    let mut history =
        history_of([silence("n1", 10, 6, Ending::CameBack), silence("n2", 10, 60, Ending::Ongoing)]);
    // The second replica's clock is two seconds ahead. The third started long after n2 had died.
    add(&mut history, [silence("n1", 12, 6, Ending::CameBack), silence("n1", 17, 3, Ending::CameBack)], DAY);
    add(&mut history, [silence("n2", 5_000, 90, Ending::Rebooted)], DAY);
    let seen: Vec<_> = history.silences.iter().map(|it| (it.node.as_str(), it.from, it.ending)).collect();
    let expected = [
        ("n1", at(10), Ending::CameBack),
        ("n2", at(10), Ending::Rebooted),
        ("n1", at(17), Ending::CameBack),
    ];
    assert_eq!(seen, expected);
}

#[test]
fn a_silence_that_ended_unseen_is_no_near_miss() {
    let mut history = history_of([silence("n1", 0, 60, Ending::Ongoing)]);
    history.add(News::default(), &["n1".to_owned()].into(), at(DAY));
    assert_eq!(history.silences[0].kind(), Kind::Unknown);
    assert_eq!(counts(&history), [(1, 0); 3]);
}

#[test]
fn neither_a_lost_zone_nor_a_flapping_node_displaces_the_rest() {
    let earlier = [silence("a", 0, 7, Ending::CameBack), silence("b", 100, 30, Ending::Rebooted)];
    let mut history = history_of(earlier.clone());
    add(&mut history, (0..5_000).map(|node| silence(&format!("n{node}"), 1_000, 900, Ending::Rebooted)), DAY);
    add(&mut history, (0..2_000).map(|time| silence("flaps", 2_000 + 20 * time, 8, Ending::CameBack)), DAY);
    assert_eq!((history.silences.len(), &history.silences[..2]), (MAX_SILENCES, &earlier[..]));
    assert!(advice(&history).profiles.iter().all(|it| it.at_least));
    assert!(serde_json::to_string(&history).unwrap().len() < 100_000);
}

#[test]
fn the_advice_for_some_nodes_allows_for_a_near_miss_that_was_dropped() {
    let crowd = (0..600).map(|node| silence(&format!("n{node}"), 0, 20, Ending::CameBack));
    let mut history = history_of(crowd.chain([silence("db", 0, 9, Ending::CameBack)]));
    history.silences.retain(|silence| silence.node == "db");
    assert_eq!((history.silences.len(), advice(&history).profile), (0, Some(Profile::Cautious)));
}

#[test]
fn only_a_time_in_which_no_leader_listened_is_a_gap() {
    let watched = |from: Option<u64>, led_until: Option<u64>| {
        let mut history = history_of([silence("n1", 94, 6, Ending::CameBack)]);
        let news =
            News { blind: vec![(from.map(at), at(900))], led_until: led_until.map(at), ..News::default() };
        for _ in 0..2 {
            history.add(news.clone(), &BTreeSet::new(), at(1_000));
        }
        history.watched(at(1_000)).as_secs()
    };
    assert_eq!(watched(None, Some(600)), 700, "every replica was stopped");
    assert_eq!(watched(None, Some(895)), 1_000, "a rolling restart");
    assert_eq!(watched(Some(200), Some(950)), 1_000, "only a follower was blind");
    assert_eq!(watched(Some(800), Some(50)), 900, "the leader was blind");
    assert_eq!(watched(None, None), 200, "the Lease is gone");
}

#[test]
fn many_gaps_keep_their_sum_and_old_history_expires() {
    let mut history = history_of([silence("n1", 0, 6, Ending::CameBack)]);
    let blind = (0..200).map(|gap| (Some(at(100 * gap)), at(100 * gap + 20))).collect();
    history.add(News { blind, ..News::default() }, &BTreeSet::new(), at(DAY));
    assert_eq!((history.gaps.len(), history.watched(at(DAY)).as_secs()), (MAX_GAPS, DAY - 4_000));
    add(&mut history, [], 100 * DAY);
    assert_eq!(history, History::new(at(10 * DAY)));
}

#[test]
fn absurd_figures_in_a_stored_history_cause_no_panic() {
    let (from, until) = (Timestamp::MAX, Timestamp::MIN);
    let absurd = Silence { from, until, fenceable_millis: u64::MAX, ..silence("n1", 0, 1, Ending::CameBack) };
    let gaps = vec![Gap { until: from, seconds: u64::MAX }; 100];
    let mut history = History { silences: vec![absurd; 600], gaps, ..History::new(at(0)) };
    add(&mut history, [], DAY);
    assert_eq!((history.watched(at(DAY)), advice(&history).profile), (Duration::ZERO, None));
}
