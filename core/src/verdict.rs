//! The verdict on a node.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    Down,
    Hung,
    Isolated,
    AgentDown,
    Healthy,
    #[default]
    Unknown,
    Suspect,
}

impl Verdict {
    /// The verdicts that open an incident.
    pub fn is_sick(self) -> bool {
        matches!(self, Self::Down | Self::Hung | Self::Isolated)
    }

    pub fn calls_for_fence(self) -> bool {
        matches!(self, Self::Down | Self::Hung)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
