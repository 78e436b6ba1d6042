//! The history of the nodes' silences, and the [`Advice`] that it supports.
//!
//! Every replica has a [`Recorder`]. The leader adds its recorder's [`News`] to the stored [`History`]. Adding the same
//! news twice changes nothing, so a new leader adds what it saw as a follower without counting it again.

mod advice;
mod recorder;
mod silence;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::advice::{Advice, ENOUGH_HISTORY, ProfileResult};
pub use self::recorder::{Recorder, shortest_seen};
pub use self::silence::{Ending, Kind, OUTAGE_AFTER, Silence};

pub const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 60 * 60);
pub const MAX_SILENCES: usize = 500;
/// When the history is full, silences beyond these go first. So neither one node nor one lost zone displaces the rest.
const SHARE_OF_A_NODE: usize = 10;
const SHARE_OF_A_MINUTE: usize = 25;
const MAX_GAPS: usize = 50;
/// A shorter one, such as a change of leader, is not worth a write.
const SHORTEST_GAP: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// From here on, some replica was listening at all times but the gaps. That takes no write to stay true.
    pub since: Timestamp,
    pub gaps: Vec<Gap>,
    /// The oldest first.
    pub silences: Vec<Silence>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<Dropped>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slower_probes: Option<SlowerProbes>,
    /// Why the history before `since` could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub damage: Option<String>,
}

/// A time in which no replica could hear the nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub until: Timestamp,
    pub seconds: u64,
}

/// Stands for the silences that there was no room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dropped {
    /// The end of the latest.
    pub until: Timestamp,
    /// The longest `downAfter` that would have fenced one of them.
    pub fenceable_millis: u64,
    /// The same, of the near misses among them.
    pub near_miss_millis: u64,
}

/// Until this time, some nodes were probed more slowly than they are now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SlowerProbes {
    pub until: Timestamp,
    pub shortest_seen_millis: u64,
}

impl SlowerProbes {
    /// It stops counting once the faster probes have enough history of their own.
    fn counts_at(self, now: Timestamp) -> bool {
        between(self.until, now) < ENOUGH_HISTORY
    }

    fn merge(self, earlier: Option<Self>) -> Self {
        let earlier = earlier.filter(|it| it.counts_at(self.until)).unwrap_or(self);
        Self {
            until: self.until.max(earlier.until),
            shortest_seen_millis: self.shortest_seen_millis.max(earlier.shortest_seen_millis),
        }
    }
}

/// What one replica has seen, and may not be stored yet.
#[derive(Clone, Debug, Default)]
pub struct News {
    pub silences: Vec<Silence>,
    /// The times in which this replica could not hear. The first has no start: the replica did not run yet.
    pub blind: Vec<(Option<Timestamp>, Timestamp)>,
    /// When another replica last renewed the leader's Lease. Up to then, gaps were that replica's to record.
    pub led_until: Option<Timestamp>,
    pub slower_probes: Option<SlowerProbes>,
    /// The nodes that this replica finds silent.
    pub silent: BTreeSet<String>,
}

impl History {
    pub fn new(since: Timestamp) -> Self {
        Self {
            since,
            gaps: Vec::new(),
            silences: Vec::new(),
            dropped: None,
            slower_probes: None,
            damage: None,
        }
    }

    /// How long the nodes were listened to.
    pub fn watched(&self, now: Timestamp) -> Duration {
        let gaps = self.gaps.iter().map(|gap| gap.seconds).fold(0, u64::saturating_add);
        between(self.since, now).saturating_sub(Duration::from_secs(gaps))
    }

    /// The shortest silence that it can hold, for nodes whose probes now notice one of `shortest_seen`.
    pub fn shortest_seen(&self, shortest_seen: Duration, now: Timestamp) -> Duration {
        let slower = self.slower_probes.filter(|it| it.counts_at(now));
        shortest_seen.max(Duration::from_millis(slower.map_or(0, |it| it.shortest_seen_millis)))
    }

    pub fn ongoing(&self) -> impl Iterator<Item = &Silence> {
        self.silences.iter().filter(|silence| silence.ending == Ending::Ongoing)
    }

    /// `back` names nodes that are Healthy or gone. An ongoing silence of theirs ended while no replica listened.
    pub fn add(&mut self, news: News, back: &BTreeSet<String>, now: Timestamp) {
        for (from, until) in news.blind {
            // With no Lease to say when the last leader stopped, only what the history itself shows is certain.
            let from = from.max(news.led_until).unwrap_or_else(|| self.last_entry()).max(self.since);
            let length = between(from, until);
            if length >= SHORTEST_GAP && self.gaps.iter().all(|gap| gap.until != until) {
                self.gaps.push(Gap { until, seconds: length.as_secs() });
            }
        }
        self.slower_probes = news.slower_probes.map(|it| it.merge(self.slower_probes)).or(self.slower_probes);
        let stored = self.silences.len();
        for silence in news.silences {
            match self.silences[..stored].iter_mut().find(|known| known.is_same_as(&silence)) {
                Some(known) => known.continue_with(silence),
                None => self.silences.push(silence),
            }
        }
        for silence in self.silences.iter_mut().filter(|silence| silence.ending == Ending::Ongoing) {
            if back.contains(&silence.node) && !news.silent.contains(&silence.node) {
                silence.ending = Ending::Unknown;
            }
        }
        self.expire(now);
        self.trim();
    }

    fn last_entry(&self) -> Timestamp {
        let ends = self.silences.iter().map(|silence| silence.until);
        ends.chain(self.gaps.iter().map(|gap| gap.until)).fold(self.since, Timestamp::max)
    }

    fn expire(&mut self, now: Timestamp) {
        if let Ok(oldest) = now.checked_sub(KEPT_FOR) {
            self.forget_before(oldest);
        }
    }

    pub fn forget_before(&mut self, oldest: Timestamp) {
        if oldest <= self.since {
            return;
        }
        (self.since, self.damage) = (oldest, None);
        self.silences.retain(|silence| oldest < silence.until || silence.ending == Ending::Ongoing);
        self.dropped.take_if(|dropped| dropped.until <= oldest);
        self.gaps.retain(|gap| oldest < gap.until);
        for gap in &mut self.gaps {
            gap.seconds = gap.seconds.min(between(oldest, gap.until).as_secs());
        }
    }

    fn trim(&mut self) {
        if let Some(surplus) = self.gaps.len().checked_sub(MAX_GAPS) {
            let seconds = self.gaps.drain(..surplus).map(|gap| gap.seconds).fold(0, u64::saturating_add);
            self.gaps[0].seconds = self.gaps[0].seconds.saturating_add(seconds);
        }
        if self.silences.len() > MAX_SILENCES {
            self.drop_least_important();
        }
        self.silences.sort_by_key(|silence| silence.from);
    }

    fn drop_least_important(&mut self) {
        self.silences.sort_by_key(|silence| Reverse(silence.importance()));
        let (mut by_node, mut by_minute) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
        let (mut kept, surplus): (Vec<_>, Vec<_>) = self.silences.drain(..).partition(|silence| {
            let of_node = by_node.entry(silence.node.clone()).or_default();
            let of_minute = by_minute.entry(silence.from.as_second() / 60).or_default();
            (*of_node, *of_minute) = (*of_node + 1, *of_minute + 1);
            *of_node <= SHARE_OF_A_NODE && *of_minute <= SHARE_OF_A_MINUTE
        });
        kept.extend(surplus);
        for silence in kept.split_off(MAX_SILENCES) {
            let dropped = self.dropped.get_or_insert(Dropped {
                until: silence.until,
                fenceable_millis: 0,
                near_miss_millis: 0,
            });
            dropped.until = dropped.until.max(silence.until);
            dropped.fenceable_millis = dropped.fenceable_millis.max(millis(silence.fenced_up_to()));
            if silence.kind() == Kind::NearMiss {
                dropped.near_miss_millis = dropped.near_miss_millis.max(silence.fenceable_millis);
            }
        }
        self.silences = kept;
    }
}

/// Zero if `later` is in fact earlier.
fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
