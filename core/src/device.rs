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
