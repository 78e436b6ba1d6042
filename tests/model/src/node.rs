//! The node: the real `Holder`, and the kernel's watchdog under it.

use std::hash::Hash;

use fencepost_core::watchdog::holder::{Action, Holder};

use crate::bounds::{Bounds, NOW};
use crate::shared::Shared;

/// In ticks, until W is set. Drivers start with a timeout far longer than W.
const DRIVERS_TIMEOUT: u32 = 3;

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Node {
    /// False once the watchdog has ended the boot.
    pub runs: bool,
    /// `None` once the agent has exited for good.
    pub holder: Option<Shared<Holder>>,
    /// The agent goes on reading what an earlier process may have left.
    pub reads_leftover: bool,
    /// What the agent was about to do when it was paused.
    pub begun: Option<Action>,
    pub device: Device,
}

/// Times are in ticks. The timer fires as late as it can: when a tick ends with none left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Device {
    pub open: bool,
    pub timeout: u32,
    pub left: Option<u32>,
}

impl Node {
    pub fn new() -> Self {
        Self::started_on(Device { timeout: DRIVERS_TIMEOUT, ..Device::default() })
    }

    fn started_on(device: Device) -> Self {
        let holder = Some(Shared::new(Holder::default()));
        Self { runs: true, holder, reads_leftover: true, begun: None, device }
    }

    pub fn edit<I: Hash, R: Clone + 'static>(
        &mut self,
        bounds: &Bounds,
        input: I,
        change: fn(&mut Holder, I) -> R,
    ) -> Option<R> {
        Some(self.holder.as_mut()?.edit(bounds.no_time(), input, change))
    }

    pub fn begin(&mut self, bounds: &Bounds) -> Option<Action> {
        if self.begun.is_none() {
            self.begun = self.edit(bounds, (), |holder, ()| holder.begin(NOW))?;
        }
        self.begun
    }

    /// Does what was begun, or else whatever is due.
    pub fn work(&mut self, bounds: &Bounds, succeeds: bool) -> Option<Action> {
        let action = self.begin(bounds)?;
        self.device.perform(action, succeeds, bounds);
        self.edit(bounds, succeeds, |holder, succeeds| {
            holder.finish(if succeeds { Ok(()) } else { Err("refused".to_owned()) }, NOW);
        });
        self.begun.take()
    }

    /// The kernel pets the device when it closes the file of a process that has ended.
    pub fn end_agent(&mut self) {
        if std::mem::take(&mut self.device.open) {
            self.device.left = self.device.left.max(Some(self.device.timeout));
        }
        (self.holder, self.reads_leftover, self.begun) = (None, false, None);
    }

    pub fn restart_agent(&mut self) {
        self.end_agent();
        *self = Self::started_on(self.device);
    }

    pub fn tick(&mut self, bounds: &Bounds) {
        if self.device.left == Some(0) {
            self.end_agent();
            (self.runs, self.device) = (false, Device::default());
        }
        self.device.left = self.device.left.map(|left| left - 1);
        self.holder.iter_mut().for_each(|holder| holder.age(bounds.slow_tick()));
    }
}

impl Device {
    fn pet(&mut self, bounds: &Bounds) {
        self.left = Some(self.timeout * bounds.timeouts_to_reset * bounds.pet_lasts());
    }

    fn perform(&mut self, action: Action, succeeds: bool, bounds: &Bounds) {
        match (action, succeeds) {
            (Action::Check, _) | (Action::Open | Action::Pet, false) => {}
            (Action::Close | Action::TestClose, true) => (self.open, self.left) = (false, None),
            (Action::SetTimeout(timeout), true) => {
                self.timeout = timeout.div_duration_f64(bounds.tick).ceil() as u32;
                self.pet(bounds);
            }
            // A close that fails leaves the device open, even if it had to be opened first.
            (Action::Open | Action::Close | Action::TestClose | Action::Pet | Action::SetTimeout(_), _) => {
                self.open = true;
                self.pet(bounds);
            }
        }
    }
}
