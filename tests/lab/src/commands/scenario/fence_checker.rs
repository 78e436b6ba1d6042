//! Whether each power-off and watchdog reset was justified, from the lab's journal alone.
//!
//! The figures here restate the manual's. None is taken from the product's code, because that code is under test.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use fencepost_lab::{Entry, LabEvent, Node};

use super::fault_state::FaultState;
use super::policy::Profile;

/// A power-off may be on its way as the node comes back, and a slow BMC takes 3 s over each request.
const IN_FLIGHT: Duration = Duration::from_secs(15);
/// From a reboot until its agent runs, on a busy host.
const BOOT: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct FenceChecker {
    pub profile: Profile,
    pub allowed: Vec<Node>,
    /// How many stops there were of each kind, and for each reason.
    pub tally: BTreeMap<(&'static str, &'static str), usize>,
    entries_checked: usize,
}

struct Timing {
    /// `downAfter` less two probe intervals: a shorter silence must change nothing.
    least_silence: Duration,
    /// W
    watchdog_timeout: Duration,
    /// T
    time_to_reset: Duration,
}

impl Timing {
    fn of(profile: Profile) -> Self {
        let [least_silence, watchdog_timeout, time_to_reset] = match profile {
            Profile::Fast => [2, 3, 15],
            Profile::Balanced => [8, 5, 31],
            Profile::Cautious => [56, 10, 101],
        }
        .map(Duration::from_secs);
        Self { least_silence, watchdog_timeout, time_to_reset }
    }
}

impl FenceChecker {
    /// Judges the entries that are new since the last call.
    pub fn review(&mut self, journal: &[Entry]) -> Result<()> {
        let timing = Timing::of(self.profile);
        for (index, entry) in journal.iter().enumerate().skip(self.entries_checked) {
            let before = JournalBefore { journal: &journal[..index], now: entry.at };
            let (node, stop, reason) = match entry.what {
                LabEvent::ToldOff(node) => (node, "power-off", before.reason_to_power_off(node, &timing)),
                LabEvent::WatchdogReset(node) => {
                    (node, "watchdog reset", before.reason_to_reset(node, &timing))
                }
                _ => continue,
            };
            let reason = reason.or(self.allowed.contains(&node).then_some("the scenario allowed it"));
            let reason = reason.with_context(|| {
                format!(
                    "wrong fence: no fault justifies the {stop} of {node}. Before it: {}",
                    before.last_entries()
                )
            })?;
            *self.tally.entry((stop, reason)).or_default() += 1;
        }
        self.entries_checked = journal.len();
        Ok(())
    }
}

struct JournalBefore<'a> {
    journal: &'a [Entry],
    now: Duration,
}

impl JournalBefore<'_> {
    fn reason_to_power_off(&self, node: Node, timing: &Timing) -> Option<&'static str> {
        if self.held(timing.least_silence, IN_FLIGHT, |fault_state, _| fault_state.is_out(node)) {
            return Some("the node was out");
        }
        self.held(Duration::ZERO, Duration::ZERO, |fault_state, _| fault_state.is_off(node))
            .then_some("the machine was off already")
    }

    fn reason_to_reset(&self, node: Node, timing: &Timing) -> Option<&'static str> {
        let Timing { least_silence, watchdog_timeout, time_to_reset } = *timing;
        let promise = 2 * time_to_reset;
        let was_out = |within| self.held(least_silence, within, |fault_state, _| fault_state.is_out(node));
        if self.held(watchdog_timeout / 2, watchdog_timeout, |fault_state, _| fault_state.is_frozen(node)) {
            return Some("the node was frozen");
        }
        if was_out(time_to_reset) {
            return Some("the node was out");
        }
        // Witnesses grant nothing for a while after they have started, or have promised not to.
        let promised = was_out(promise + time_to_reset);
        let had_no_lease = |fault_state: &FaultState, at: Duration| {
            fault_state.may_lack_leader(node)
                && (promised || fault_state.lacks_witnesses(node, at.saturating_sub(promise + BOOT)))
        };
        self.held(least_silence, time_to_reset, had_no_lease)
            .then_some("it had lost the leader and its witnesses")
    }

    /// Whether `state` held without a break for `length`, until no longer ago than `within`.
    fn held(
        &self,
        length: Duration,
        within: Duration,
        state: impl Fn(&FaultState, Duration) -> bool,
    ) -> bool {
        let (mut fault_state, mut entries) = (FaultState::default(), self.journal.iter().peekable());
        let mut at = self.now.saturating_sub(within + length);
        let mut since = None;
        while at <= self.now {
            while let Some(entry) = entries.next_if(|entry| entry.at <= at) {
                fault_state.apply(entry);
            }
            since = state(&fault_state, at).then(|| since.unwrap_or(at));
            if since.is_some_and(|since| at - since + TICK >= length) {
                return true;
            }
            at += TICK;
        }
        false
    }

    fn last_entries(&self) -> String {
        let told =
            |entry: &Entry| format!("{:.1?} earlier {}", self.now.saturating_sub(entry.at), entry.what);
        self.journal.iter().rev().take(10).map(told).collect::<Vec<_>>().join("; ")
    }
}

#[cfg(test)]
mod tests;
