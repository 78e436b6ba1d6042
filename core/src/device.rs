//! How far a fence device is trusted for one node.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How long a slow server takes to act on a power-off.
pub const SLOWEST_POWER_OFF: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Trust {
    #[default]
    Unchecked,
    Verified,
    Failing,
    Wrong,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerState {
    On,
    Off,
    /// On its way up or down, or paused. This is not Off.
    Changing,
}

/// What a device says about the machine that it switches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub state: PowerState,
    pub uuid: Option<String>,
    /// Why this Off may not mean that the machine's memory is gone.
    pub uncertainty: Option<OffUncertainty>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffUncertainty {
    /// A BMC can read Off under a running host, and this one has no chassis to compare with.
    NoSecondSource,
    /// The system reads Off, and its chassis does not.
    ChassisOn,
    /// A fence agent that may call a suspended or unknown machine off, and then sends it no power-off.
    MayBeSuspended,
}

impl Reading {
    pub fn is_surely_off(&self) -> bool {
        self.state == PowerState::Off && self.uncertainty.is_none()
    }

    pub fn has_power(&self) -> bool {
        self.state == PowerState::On || self.uncertainty == Some(OffUncertainty::ChassisOn)
    }
}

/// The result of checking a device while its node is healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// It reads On. `identified` if it also names the node's own machine.
    Good {
        identified: bool,
    },
    /// It names another machine.
    OtherMachine,
    /// It reads Off. That is wrong only if the node is heard afterwards; it may just have lost power.
    ReadsOff,
    Inconclusive,
}

impl Check {
    pub fn of(reading: &Reading, is_own_machine: Option<bool>) -> Self {
        match (is_own_machine, reading.state) {
            (Some(false), _) => Self::OtherMachine,
            _ if reading.has_power() => Self::Good { identified: is_own_machine.is_some() },
            (_, PowerState::Off) => Self::ReadsOff,
            _ => Self::Inconclusive,
        }
    }
}

impl Trust {
    /// After a good check. Only a matching UUID clears a wrong device: the other machine may simply be on again.
    pub fn passed(self, identified: bool) -> Self {
        if self == Self::Wrong && !identified { Self::Wrong } else { Self::Verified }
    }

    /// After a check that got no reading.
    pub fn failed(self) -> Self {
        if self == Self::Verified { Self::Failing } else { self }
    }
}

/// Who wants the fence, which decides what a device must have shown beforehand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requester {
    Fencepost,
    Operator,
    Drill,
}

/// When a device's Off can be a proof.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OffCounts {
    #[default]
    Always,
    /// It may call a state that it does not know Off, so it proves nothing about a machine that is off already.
    AfterPowerOff,
    /// Even then, the machine may only have been suspended.
    Never,
}

/// A device as an incident sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    pub name: String,
    pub level: u8,
    pub trust: Trust,
    /// The system UUID on which the device and the node agreed.
    pub uuid: Option<String>,
    /// It is told which machine to read by an instance ID that a check has pinned.
    pub has_pinned_instance: bool,
    /// It is taken to switch the node's own machine: by that UUID, an instance ID, a drill, or `unsafeSkipIdentityCheck`.
    pub identified: bool,
    /// How long a power-off that it has accepted may take.
    pub power_timeout: Duration,
    /// It reads On whether or not the machine behind it is switched on.
    pub is_outlet: bool,
    pub off_counts: OffCounts,
    /// What its last check found wrong, in a word and in a sentence.
    pub reason: String,
    pub problem: String,
}

impl Device {
    /// Whether each of its readings is known to be of the node's machine.
    pub fn names_machine(&self) -> bool {
        self.uuid.is_some() || self.has_pinned_instance
    }

    /// A device that was never checked must still name the node's machine when it is read.
    pub fn usable(&self, requester: Requester) -> bool {
        match self.trust {
            _ if self.off_counts == OffCounts::Never => false,
            Trust::Verified | Trust::Failing => self.identified || requester == Requester::Drill,
            Trust::Unchecked => requester != Requester::Fencepost,
            Trust::Wrong => false,
        }
    }
}

/// The levels whose every device is usable, in rising order. One device that is not spoils its whole level.
pub fn usable_levels(devices: &[Device], is_usable: impl Fn(&Device) -> bool) -> Vec<Vec<&Device>> {
    let mut sorted: Vec<_> = devices.iter().collect();
    sorted.sort_by_key(|device| (device.level, &device.name));
    let levels = sorted.chunk_by(|a, b| a.level == b.level);
    levels.filter(|level| level.iter().all(|device| is_usable(device))).map(<[_]>::to_vec).collect()
}

/// The level that fencepost would begin a fence with by itself.
pub fn first_level(devices: &[Device]) -> Option<Vec<&Device>> {
    usable_levels(devices, |device| device.usable(Requester::Fencepost)).into_iter().next()
}

/// That level, if each of its devices can say whose machine it reads.
pub fn naming_level(devices: &[Device]) -> Option<Vec<Device>> {
    first_level(devices)?.into_iter().map(|device| device.names_machine().then(|| device.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_wants_the_right_machine_and_on() {
        let check = |state, uncertainty, own| Check::of(&Reading { state, uuid: None, uncertainty }, own);
        assert_eq!(check(PowerState::On, None, Some(true)), Check::Good { identified: true });
        assert_eq!(check(PowerState::On, None, None), Check::Good { identified: false });
        assert_eq!(check(PowerState::On, None, Some(false)), Check::OtherMachine);
        assert_eq!(check(PowerState::Off, None, Some(true)), Check::ReadsOff);
        assert_eq!(
            check(PowerState::Off, Some(OffUncertainty::ChassisOn), Some(true)),
            Check::Good { identified: true }
        );
        assert_eq!(check(PowerState::Changing, None, None), Check::Inconclusive);
    }

    #[test]
    fn only_a_matching_uuid_clears_a_wrong_device() {
        assert_eq!(Trust::Wrong.passed(false), Trust::Wrong);
        assert_eq!(Trust::Wrong.failed(), Trust::Wrong);
        assert_eq!(Trust::Wrong.passed(true), Trust::Verified);
        assert_eq!(Trust::Unchecked.failed(), Trust::Unchecked);
    }
}
