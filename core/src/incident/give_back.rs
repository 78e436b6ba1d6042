//! A machine that is held off while its pods cannot be released runs them nowhere. So it is switched on again.

use std::time::Duration;

use super::context::StepContext;
use super::recover::SLOWEST_BOOT;
use super::{Action, Blocked, GivenBack};
use crate::node::NodeView;

const RELEASE_TRIED_FOR: Duration = Duration::from_secs(60);
/// An incident counts once against the rates, so these waits are what limits its power cycles.
const GROWTH: u32 = 12;
const MOST_GROWTHS: u32 = 2;

impl StepContext<'_> {
    /// For when an attempt to release has just failed, so that none is under way.
    pub(super) fn give_back_if_overdue(&mut self) {
        let holds_off = !self.record.switched_off.is_empty() && !self.record.stays_off;
        let failure = self.memory.tasks.failure(&Action::Release).filter(|failure| failure.count > 1);
        let Some(failure) = failure.map(|failure| failure.message.clone()) else { return };
        if holds_off && self.has_lasted(self.memory.proved_at, RELEASE_TRIED_FOR) {
            self.withdraw_proof(&format!(
                "the release keeps failing, so the machine is given back: {failure}"
            ));
            let times = self.record.times_given_back.unwrap_or_default();
            let until = self.now.wall + SLOWEST_BOOT * GROWTH.pow(times.min(MOST_GROWTHS));
            self.record.given_back = Some(GivenBack { failure, until });
            self.record.times_given_back = Some(times.saturating_add(1));
            self.requests.drop_fence();
        }
    }

    /// True while the machine has time to boot. The withdrawal of the proof is stored by now.
    pub(super) fn is_giving_back(&mut self, node: &NodeView) -> bool {
        let now = self.now.wall;
        self.record.given_back.take_if(|it| self.requests.fence || now >= it.until);
        let Some(GivenBack { failure, until }) = self.record.given_back.clone() else { return false };
        if self.requests.confirmed_boot.is_none() {
            self.restore_power();
        }
        self.watch_pending_power_off(Some(node));
        let message = format!(
            "the release failed: {failure}. The machine is switched on to run what is left, and is fenced again if it \
             is not back at {until:.0}. Once you have fixed the cause, `fencepost fence {}` does not wait",
            node.facts.name
        );
        self.block(Blocked::new("ReleaseFailed", message));
        true
    }
}
