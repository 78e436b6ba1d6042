//! How far a fence device is trusted for one node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
}

/// The result of checking a device while its node is healthy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Check {
    /// It reads On. `uuid` is set if it also names the node's own machine.
    Good {
        uuid: Option<String>,
    },
    /// It names another machine.
    OtherMachine {
        uuid: String,
    },
    /// It reads Off. That is wrong only if the node is heard afterwards; it may just have lost power.
    ReadsOff,
    Inconclusive,
}

impl Check {
    pub fn of(reading: &Reading, node_uuid: Option<&str>) -> Self {
        match (same_machine(reading.uuid.as_deref(), node_uuid), reading.state) {
            (Some(false), _) => Self::OtherMachine { uuid: reading.uuid.clone().unwrap_or_default() },
            (_, PowerState::Off) => Self::ReadsOff,
            (_, PowerState::Changing) => Self::Inconclusive,
            (same, PowerState::On) => Self::Good { uuid: same.and(node_uuid).map(str::to_owned) },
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

/// A device as an incident sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub name: String,
    pub level: u8,
    pub trust: Trust,
    /// The system UUID on which the device and the node agreed.
    pub uuid: Option<String>,
    /// What its last check found wrong.
    pub problem: String,
}

impl Device {
    pub fn usable(&self, requested: bool) -> bool {
        matches!(self.trust, Trust::Verified | Trust::Failing)
            || (requested && self.trust == Trust::Unchecked)
    }
}

/// The levels that can switch the node off, in rising order. A level with one unusable device cannot.
pub fn usable_levels(devices: &[Device], requested: bool) -> Vec<Vec<&Device>> {
    let mut sorted: Vec<_> = devices.iter().collect();
    sorted.sort_by_key(|device| (device.level, &device.name));
    let levels = sorted.chunk_by(|a, b| a.level == b.level);
    levels.filter(|level| level.iter().all(|device| device.usable(requested))).map(<[_]>::to_vec).collect()
}

/// The level that a fence would begin with, if each of its devices can say whose machine it reads.
pub fn naming_level(devices: &[Device]) -> Option<Vec<Device>> {
    let first = usable_levels(devices, false).into_iter().next()?;
    first.into_iter().map(|device| device.uuid.is_some().then(|| device.clone())).collect()
}

/// Whether two system UUIDs name one machine; `None` unless both name any.
pub fn same_machine(a: Option<&str>, b: Option<&str>) -> Option<bool> {
    let (a, b) = (parse_uuid(a?)?, parse_uuid(b?)?);
    // Some firmware gives the first three fields in the other byte order.
    let mut swapped = a;
    for field in [0..4, 4..6, 6..8] {
        swapped[field].reverse();
    }
    Some(a == b || swapped == b)
}

fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    // What boards report when their maker set none.
    const PLACEHOLDERS: [u128; 4] =
        [0, u128::MAX, 0x03000200_0400_0500_0006_000700080009, 0x00020003_0004_0005_0006_000700080009];
    let digits = text.trim().replace('-', "");
    let number = u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32)?;
    (!PLACEHOLDERS.contains(&number)).then(|| number.to_be_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "4c4c4544-0042-3510-8056-b7c04f565031";
    const THEIRS: &str = "4c4c4544-0042-3510-8056-b7c04f565032";

    fn check(state: PowerState, uuid: Option<&str>) -> Check {
        Check::of(&Reading { state, uuid: uuid.map(str::to_owned) }, Some(OURS))
    }

    #[test]
    fn uuids_match_in_either_case_and_byte_order() {
        assert_eq!(same_machine(Some(&OURS.to_uppercase()), Some(OURS)), Some(true));
        assert_eq!(same_machine(Some("44454c4c-4200-1035-8056-b7c04f565031"), Some(OURS)), Some(true));
        assert_eq!(same_machine(Some(THEIRS), Some(OURS)), Some(false));
    }

    #[test]
    fn a_placeholder_names_no_machine() {
        for text in
            ["", "n/a", "00000000-0000-0000-0000-000000000000", "03000200-0400-0500-0006-000700080009"]
        {
            assert_eq!(same_machine(Some(text), Some(text)), None, "{text}");
        }
    }

    #[test]
    fn a_check_wants_the_right_machine_and_on() {
        assert_eq!(check(PowerState::On, Some(OURS)), Check::Good { uuid: Some(OURS.into()) });
        assert_eq!(check(PowerState::On, None), Check::Good { uuid: None });
        assert_eq!(check(PowerState::On, Some(THEIRS)), Check::OtherMachine { uuid: THEIRS.into() });
        assert_eq!(check(PowerState::Off, Some(OURS)), Check::ReadsOff);
        assert_eq!(check(PowerState::Changing, None), Check::Inconclusive);
    }

    #[test]
    fn only_a_matching_uuid_clears_a_wrong_device() {
        assert_eq!(Trust::Wrong.passed(false), Trust::Wrong);
        assert_eq!(Trust::Wrong.failed(), Trust::Wrong);
        assert_eq!(Trust::Wrong.passed(true), Trust::Verified);
        assert_eq!(Trust::Unchecked.failed(), Trust::Unchecked);
    }
}
