//! How long each trigger has held on one node.
//!
//! Every replica counts by its own clock, and only while it can hear. No time that a node wrote is ever
//! compared with another, so a wrong clock neither trips a trigger nor hides one.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{Timestamp, TimestampRound, Unit};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cause, Rules, Vitals, is_time};
use crate::time::{HumanDuration, Now};

const ANY_CONDITION: &str = "any unhealthy condition";
/// Three times as long as a kubelet or node-problem-detector takes to try a write again.
const CONDITION_REPOSTED: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Timers {
    triggers: Vec<Timer>,
    /// Each heartbeat's value, and for how long it has had it. These include the ones that no trigger names.
    unchanged: BTreeMap<String, (String, Duration)>,
    /// The condition types and heartbeats that a fence has not cured. They trip nothing until they have cleared.
    pub(crate) uncured: Vec<String>,
}

#[derive(Clone, Debug)]
struct Timer {
    kind: Kind,
    trigger: String,
    stamp: String,
    length: Duration,
    ran: Duration,
    /// For a heartbeat, the longest gap between two beats that was within its timeout.
    usual_gap: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Condition,
    /// Runs while any listed condition holds, and is as long as the longest that has. Flapping cannot reset it.
    AnyCondition,
    Heartbeat,
}

/// A trigger that holds on a node, and has not yet held for long enough.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StoredTimer {
    /// The node's name.
    pub node: String,
    /// A condition with its status, or a heartbeat's annotation.
    pub trigger: String,
    /// When it began to hold: by the aggregator's clock, as is `due`.
    pub since: Timestamp,
    /// When the trigger trips.
    pub due: Timestamp,
    /// What the Node said. The timer is resumed only if it still says that.
    pub stamp: String,
}

impl Timer {
    fn has_run_out(&self) -> bool {
        self.ran >= self.length
    }

    /// A heartbeat's timer always runs. It means something only once a beat is overdue.
    fn is_pending(&self) -> bool {
        self.kind != Kind::Heartbeat
            || self.has_run_out()
            || self.ran > (self.length / 2).max(self.usual_gap + self.usual_gap / 4)
    }
}

impl Timers {
    pub(crate) fn see(&mut self, vitals: &Vitals, rules: &Rules) {
        self.unchanged.retain(|key, (value, _)| vitals.heartbeats.get(key) == Some(value));
        for (key, value) in &vitals.heartbeats {
            self.unchanged.entry(key.clone()).or_insert_with(|| (value.clone(), Duration::ZERO));
        }

        let old = std::mem::take(&mut self.triggers);
        let carried = |kind, trigger: String, stamp: &str, length| {
            let old = old.iter().find(|timer| timer.trigger == trigger);
            let (ran, usual_gap) = old.map(|old| (old.ran, old.usual_gap)).unwrap_or_default();
            (Timer { kind, trigger, stamp: stamp.to_owned(), length, ran, usual_gap }, old)
        };
        for rule in &rules.conditions {
            if let Some(found) = vitals.conditions.get(&rule.type_).filter(|it| it.status == rule.status) {
                self.triggers.push(carried(Kind::Condition, rule.trigger(), &found.stamp, rule.duration).0);
            }
        }
        if let Some(longest) = self.triggers.iter().map(|timer| timer.length).max() {
            let stamps: Vec<_> =
                self.triggers.iter().map(|it| format!("{} {}", it.trigger, it.stamp)).collect();
            let (any_condition, old) =
                carried(Kind::AnyCondition, ANY_CONDITION.to_owned(), &stamps.join(", "), longest);
            self.triggers
                .push(Timer { length: old.map_or(longest, |old| old.length.max(longest)), ..any_condition });
        }
        for rule in &rules.heartbeats {
            let Some(value) = vitals.heartbeats.get(&rule.annotation).filter(|it| is_time(it)) else {
                continue;
            };
            let (mut timer, old) = carried(Kind::Heartbeat, rule.annotation.clone(), value, rule.timeout);
            if old.is_some_and(|old| old.stamp != *value) {
                if !timer.has_run_out() {
                    timer.usual_gap = timer.usual_gap.max(timer.ran);
                }
                timer.ran = Duration::ZERO;
            }
            self.triggers.push(timer);
        }
    }

    pub(crate) fn advance(&mut self, by: Duration) {
        for place in 0..self.triggers.len() {
            let runs = self.counts(&self.triggers[place]);
            let timer = &mut self.triggers[place];
            timer.ran = if runs { timer.ran.saturating_add(by) } else { Duration::ZERO };
        }
        self.unchanged.values_mut().for_each(|(_, time)| *time = time.saturating_add(by));
    }

    fn counts(&self, timer: &Timer) -> bool {
        match timer.kind {
            Kind::AnyCondition => self.has_bad_condition(),
            Kind::Condition | Kind::Heartbeat => !self.uncured.iter().any(|it| it == subject(&timer.trigger)),
        }
    }

    fn counting(&self) -> impl Iterator<Item = &Timer> {
        self.triggers.iter().filter(|timer| self.counts(timer))
    }

    /// For how long this replica has seen the heartbeat keep its value. Zero if the node has none.
    pub fn unchanged_for(&self, annotation: &str) -> Duration {
        self.unchanged.get(annotation).map(|(_, time)| *time).unwrap_or_default()
    }

    /// A node that was fenced gets each trigger's whole time again.
    pub(crate) fn restart(&mut self) {
        self.triggers.iter_mut().for_each(|timer| timer.ran = Duration::ZERO);
    }

    /// A reboot may have fixed the node. Timers that still run go on, so that a loop of reboots hides nothing.
    pub(crate) fn rebooted(&mut self) {
        self.triggers.iter_mut().filter(|it| it.has_run_out()).for_each(|it| it.ran = Duration::ZERO);
    }

    /// Some trigger has held for long enough.
    pub fn is_tripped(&self) -> bool {
        self.counting().any(Timer::has_run_out)
    }

    /// Some trigger holds, if not yet for long enough.
    pub fn has_pending_trigger(&self) -> bool {
        self.counting().any(Timer::is_pending)
    }

    /// How long the node needs in order to say that it is well, once the API takes writes again.
    pub(crate) fn recovery_report_time(&self, causes: &[Cause]) -> Duration {
        let time = |timer: &Timer| match timer.kind {
            Kind::Heartbeat => timer.length / 2,
            Kind::Condition | Kind::AnyCondition => (timer.length / 2).min(CONDITION_REPOSTED),
        };
        let counts = |timer: &&Timer| {
            timer.kind != Kind::Heartbeat || causes.iter().any(|it| it.trigger == timer.trigger)
        };
        self.triggers.iter().filter(counts).map(time).max().unwrap_or_default()
    }

    pub(super) fn has_bad_condition(&self) -> bool {
        self.triggers.iter().any(|timer| timer.kind == Kind::Condition && self.counts(timer))
    }

    /// Whether the cause still holds, however long this replica has seen it do so.
    pub(super) fn shows(&self, cause: &Cause) -> bool {
        let same_beat = |timer: &Timer| cause.last_beat.as_ref().is_none_or(|beat| *beat == timer.stamp);
        self.triggers.iter().any(|timer| timer.trigger == cause.trigger && same_beat(timer))
    }

    /// The same, where one bad status of a condition is as good as another.
    pub(super) fn still_shows(&self, cause: &Cause) -> bool {
        let is_same_type = |timer: &Timer| {
            timer.kind == Kind::Condition && subject(&timer.trigger) == subject(&cause.trigger)
        };
        self.shows(cause) || self.triggers.iter().any(is_same_type)
    }

    /// Each trigger that has tripped, and the same in words.
    pub(crate) fn causes(&self) -> impl Iterator<Item = (Cause, String)> {
        let any_condition =
            self.triggers.iter().find(|timer| timer.kind == Kind::AnyCondition && timer.has_run_out());
        self.counting().filter_map(move |timer| {
            let (trigger, length) = (&timer.trigger, HumanDuration(timer.length));
            let words = match (timer.kind, timer.has_run_out()) {
                (Kind::Heartbeat, true) => format!("its heartbeat {trigger} has not changed for {length}"),
                (Kind::Condition, true) => format!("{trigger} has held for {length}"),
                (Kind::Condition, false) => {
                    format!(
                        "one unhealthy condition or another has held for {}, now {trigger}",
                        HumanDuration(any_condition?.length)
                    )
                }
                _ => return None,
            };
            let last_beat = (timer.kind == Kind::Heartbeat).then(|| timer.stamp.clone());
            Some((Cause { trigger: trigger.clone(), last_beat }, words))
        })
    }

    /// The timers that are worth storing. One that is stored already stays as it is, which saves a write.
    pub(crate) fn to_store(&self, node: &str, stored: &[StoredTimer], now: Now) -> Vec<StoredTimer> {
        let says_more = |any_condition: &Timer| {
            !self.triggers.iter().any(|it| {
                it.kind == Kind::Condition && (it.ran, it.length) == (any_condition.ran, any_condition.length)
            })
        };
        let running = self.triggers.iter().filter(|timer| {
            let runs = !timer.ran.is_zero() && !timer.has_run_out();
            runs && timer.is_pending() && (timer.kind != Kind::AnyCondition || says_more(timer))
        });
        let next_second = TimestampRound::new().smallest(Unit::Second).mode(jiff::RoundMode::Ceil);
        let store = |timer: &Timer| {
            let since = match stored.iter().find(|it| it.node == node && it.is_of(timer)) {
                Some(stored) => stored.since,
                None => now.wall.checked_sub(timer.ran).ok()?.round(next_second).ok()?,
            };
            let (trigger, stamp) = (timer.trigger.clone(), timer.stamp.clone());
            let due = since.checked_add(timer.length).ok()?;
            Some(StoredTimer { node: node.to_owned(), trigger, since, due, stamp })
        };
        running.filter_map(store).collect()
    }

    /// Nobody may have been able to write meanwhile, so a tenth of the time is always left to be observed by this leader.
    pub(crate) fn resume(&mut self, stored: &StoredTimer, now: Now) {
        let Some(timer) = self.triggers.iter_mut().find(|timer| stored.is_of(timer)) else { return };
        if timer.kind == Kind::AnyCondition {
            let length = stored.due.duration_since(stored.since).try_into().unwrap_or_default();
            timer.length = timer.length.max(length);
        }
        timer.ran = timer.ran.max(now.age_of(stored.since).min(timer.length - timer.length / 10));
        let ran = if timer.kind == Kind::Condition { timer.ran } else { Duration::ZERO };
        if let Some(any_condition) = self.triggers.iter_mut().find(|timer| timer.kind == Kind::AnyCondition) {
            any_condition.ran = any_condition.ran.max(ran);
        }
    }
}

/// A condition's type, or a heartbeat's annotation.
pub(super) fn subject(trigger: &str) -> &str {
    trigger.split_once('=').map_or(trigger, |(type_, _)| type_)
}

impl StoredTimer {
    fn is_of(&self, timer: &Timer) -> bool {
        self.trigger == timer.trigger && self.stamp == timer.stamp
    }
}
