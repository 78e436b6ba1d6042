//! Leader election on a Kubernetes Lease. Each replica times the Lease by its own clock, from the moment at
//! which it saw the Lease change, and every write is guarded by the version that was read.

use std::time::Duration;

use crate::aging::{Age, Aging};
use crate::time::Mono;

/// How long a Lease must stand still before another replica takes it, unless the Lease asks for longer.
pub const LEASE_DURATION: Duration = Duration::from_secs(5);
pub const RENEW_EVERY: Duration = Duration::from_secs(1);
/// The end of each Lease, in which its holder no longer acts. It covers drift.
const MARGIN: Duration = Duration::from_secs(1);
/// A missing Lease has no version to show that it came and went, so reads this far apart prove nothing.
const MAX_READ_GAP: Duration = Duration::from_secs(2);

/// Someone's admission webhook may add seconds to every write. A leader then holds a longer Lease, or it could not
/// renew in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    Usual,
    Slow,
}

impl Pace {
    /// The pace for the write after one that took this long, whether it succeeded or not.
    pub fn after(took: Duration) -> Self {
        if took < RENEW_EVERY { Self::Usual } else { Self::Slow }
    }

    pub fn lease_duration(self) -> Duration {
        match self {
            Self::Usual => LEASE_DURATION,
            Self::Slow => LEASE_DURATION * 3,
        }
    }

    /// Short enough that a call on a dead connection leaves time for another within the term.
    pub fn deadline(self) -> Duration {
        match self {
            Self::Usual => Duration::from_millis(1500),
            Self::Slow => Duration::from_secs(6),
        }
    }
}

/// The Lease as it was read. One that does not exist has no version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LeaseView {
    pub version: Option<String>,
    pub holder: Option<String>,
    /// As its holder wrote it.
    pub duration: Duration,
}

/// An unbroken time as leader. Nothing decided in one term is acted on in the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub began: Mono,
    pub ends: Mono,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Election {
    me: String,
    seen: Option<(LeaseView, Mono)>,
    /// Of the last Lease that was seen. It also holds once that has been deleted.
    duration: Duration,
    term: Option<Term>,
    renewed_at: Option<Mono>,
    absence: Option<Absence>,
}

/// An unbroken run of reads that found no Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Absence {
    /// The second of them. The first may have been served long before its answer was taken in.
    since: Option<Mono>,
    last_read: Mono,
}

impl Election {
    /// `me` must differ between any two runs of a replica.
    pub fn new(me: String) -> Self {
        Self { me, seen: None, duration: LEASE_DURATION, term: None, renewed_at: None, absence: None }
    }

    pub fn term(&self, now: Mono) -> Option<Term> {
        self.term.filter(|term| now < term.ends)
    }

    /// Takes in a read of the Lease, and says whether to write it in this replica's name.
    pub fn should_claim(&mut self, lease: &LeaseView, now: Mono) -> bool {
        let since = match &self.seen {
            Some((seen, since)) if seen == lease => *since,
            _ => now,
        };
        if lease.version.is_some() {
            self.duration = lease.duration.clamp(LEASE_DURATION, Pace::Slow.lease_duration());
        }
        self.seen = Some((lease.clone(), since));
        let stood_still = now.since(since) >= self.duration;
        let absence = self.absence.take().filter(|absence| now.since(absence.last_read) < MAX_READ_GAP);
        match (&lease.version, &lease.holder) {
            (Some(_), Some(holder)) if *holder == self.me => {
                self.renewed_at.is_none_or(|at| now.since(at) >= RENEW_EVERY)
            }
            (Some(_), Some(_)) => {
                self.term = None;
                stood_still
            }
            // A leader empties the holder only after it has stopped acting.
            (Some(_), None) => true,
            // Someone may have deleted the Lease under a leader that still acts.
            (None, _) => {
                let since = absence.map(|absence| absence.since.unwrap_or(now));
                self.absence = Some(Absence { since, last_read: now });
                since.is_some_and(|since| now.since(since) >= self.duration) || self.term(now).is_some()
            }
        }
    }

    /// A write is about to leave. It may land although no answer comes, and may make the Lease shorter.
    pub fn claiming(&mut self, pace: Pace, now: Mono) {
        self.term
            .iter_mut()
            .for_each(|term| term.ends = term.ends.min(now + (pace.lease_duration() - MARGIN)));
    }

    /// The write that was sent at `sent` has succeeded.
    pub fn claimed(&mut self, pace: Pace, sent: Mono, now: Mono) {
        let began = self.term(now).map_or(now, |term| term.began);
        self.term = Some(Term { began, ends: sent + (pace.lease_duration() - MARGIN) });
        self.renewed_at = Some(sent);
    }
}

impl Age for Election {
    fn age(&mut self, aging: &Aging) {
        let Self { me: _, seen, duration: _, term, renewed_at, absence } = self;
        seen.iter_mut().for_each(|(_, since)| aging.event(since, LEASE_DURATION));
        if let Some(Absence { since, last_read }) = absence {
            since.iter_mut().for_each(|since| aging.event(since, LEASE_DURATION));
            aging.event(last_read, MAX_READ_GAP);
        }
        if let Some(Term { began, ends }) = term {
            *began = Mono::default();
            aging.deadline(ends);
        }
        *renewed_at = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Mono {
        Mono::from_boot(Duration::from_millis(millis))
    }

    fn held(version: &str, holder: &str) -> LeaseView {
        LeaseView { version: Some(version.into()), holder: Some(holder.into()), duration: LEASE_DURATION }
    }

    fn leader_since_zero() -> Election {
        let mut leader = Election::new("a".into());
        leader.claimed(Pace::Usual, at(0), at(0));
        leader
    }

    /// When a replica that finds no Lease four times a second, from `first` on, decides to create it.
    fn creates_at(replica: &mut Election, first: u64) -> u64 {
        let mut reads = (first..).step_by(250).take(99);
        reads.find(|ms| replica.should_claim(&LeaseView::default(), at(*ms))).unwrap()
    }

    #[test]
    fn a_leader_stops_before_anyone_can_take_over() {
        let (leader, mut follower) = (leader_since_zero(), Election::new("b".into()));
        let takeover = (0..).step_by(100).find(|ms| follower.should_claim(&held("1", "a"), at(*ms))).unwrap();
        assert_eq!(takeover, 5_000);
        assert!(leader.term(at(3_999)).is_some());
        assert!(leader.term(at(4_000)).is_none());
    }

    #[test]
    fn a_leader_whose_writes_take_seconds_keeps_its_term_and_a_follower_waits_for_the_longer_lease() {
        let (mut leader, mut follower) = (Election::new("a".into()), Election::new("b".into()));
        let pace = Pace::after(Pace::Usual.deadline());
        for sent in (0..60_000).step_by(6_500) {
            leader.claiming(pace, at(sent));
            leader.claimed(pace, at(sent), at(sent) + pace.deadline());
        }
        assert_eq!(leader.term(at(60_000)), Some(Term { began: at(6_000), ends: at(58_500 + 14_000) }));

        let lease = LeaseView { duration: pace.lease_duration(), ..held("1", "a") };
        assert_eq!((0..).step_by(100).find(|ms| follower.should_claim(&lease, at(*ms))), Some(15_000));
    }

    #[test]
    fn a_write_of_a_shorter_lease_shortens_the_term_before_it_is_answered() {
        let mut leader = Election::new("a".into());
        leader.claimed(Pace::Slow, at(0), at(500));
        leader.claiming(Pace::Usual, at(1_000));
        assert_eq!(leader.term(at(1_000)).map(|term| term.ends), Some(at(5_000)));
    }

    #[test]
    fn each_renewal_starts_the_followers_wait_again() {
        let mut follower = Election::new("b".into());
        assert!(
            (0..20).all(|second| !follower.should_claim(&held(&second.to_string(), "a"), at(second * 1_000)))
        );
    }

    #[test]
    fn a_slow_renewal_counts_from_when_it_was_sent() {
        let mut leader = leader_since_zero();
        leader.claimed(Pace::Usual, at(1_000), at(3_500));
        assert_eq!(leader.term(at(3_500)), Some(Term { began: at(0), ends: at(5_000) }));
    }

    #[test]
    fn a_leader_that_lapsed_begins_a_new_term() {
        let mut leader = leader_since_zero();
        assert!(leader.should_claim(&held("1", "a"), at(9_000)));
        leader.claimed(Pace::Usual, at(9_000), at(9_010));
        assert_eq!(leader.term(at(9_010)).map(|term| term.began), Some(at(9_010)));
    }

    #[test]
    fn a_leader_that_reads_another_holder_stops_at_once() {
        let mut leader = leader_since_zero();
        assert!(!leader.should_claim(&held("2", "b"), at(500)));
        assert!(leader.term(at(500)).is_none());
    }

    #[test]
    fn a_released_lease_is_taken_at_once_but_a_deleted_one_only_by_its_leader() {
        let mut follower = Election::new("b".into());
        assert!(follower.should_claim(&LeaseView { holder: None, ..held("1", "") }, at(0)));
        assert!(!follower.should_claim(&LeaseView::default(), at(100)));
        assert!(leader_since_zero().should_claim(&LeaseView::default(), at(100)));
        assert_eq!(creates_at(&mut follower, 350), 5_350);
    }

    #[test]
    fn a_lease_may_have_come_and_gone_between_two_reads_that_missed_it() {
        let mut follower = Election::new("b".into());
        assert!([0, 250, 500].iter().all(|ms| !follower.should_claim(&LeaseView::default(), at(*ms))));
        assert_eq!(creates_at(&mut follower, 60_000), 65_250);
    }
}
