//! The quorum rule against a naive version of it, on seeded ballots.

use std::collections::BTreeSet;
use std::time::Duration;

use fencepost_core::vote::{Abstention, Ballot, Poll, Vote};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const REACHED: Vote = Vote::Reached { http_silent_for: Duration::ZERO };
const UNREACHABLE: Vote = Vote::Unreachable { silent_for: Duration::MAX };
const ABSTAIN: Vote = Vote::Abstain(Abstention::Stale);

fn ballots() -> impl Strategy<Value = Vec<Ballot<'static>>> {
    let ballot = (select(&["a", "b", "c"][..]), select(&[REACHED, UNREACHABLE, ABSTAIN][..]));
    prop::collection::vec(ballot.prop_map(|(zone, vote)| Ballot { observer: "", zone, vote }), 1..=8)
}

fn naive_quorum(ballots: &[Ballot<'_>], nodes: usize) -> bool {
    let zones_of = |vote| ballots.iter().filter(|it| it.vote == vote).map(|it| it.zone).collect::<Vec<_>>();
    let (ayes, noes) = (zones_of(UNREACHABLE), zones_of(REACHED));
    let aye_zones = ayes.iter().collect::<BTreeSet<_>>().len();
    let live_zones = ayes.iter().chain(&noes).collect::<BTreeSet<_>>().len();
    ayes.len() > noes.len() && ayes.len() >= 2.min(nodes - 1) && aye_zones >= 2.min(live_zones)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_quorum_is_what_the_rule_says(ballots in ballots(), others in 1..3_usize) {
        let members = ballots.len() + others;
        let expected = naive_quorum(&ballots, members);
        prop_assert_eq!(Poll { ballots, members }.quorum(|vote| vote == UNREACHABLE), expected);
    }
}
