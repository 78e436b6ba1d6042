//! OpenShift's MachineHealthChecks: which Machines are unhealthy, and which of those get a remediation object.
//!
//! ```text
//! Target ─► ConditionTimers::judge ─► Judged ─► Situation::plan ─► Plan
//! ```

mod health;
mod hold;
mod leases;
mod limit;
mod plan;

use std::time::Duration;

use jiff::Timestamp;

pub use self::health::{ConditionTimers, Health, Judged};
pub use self::hold::hold;
pub use self::leases::RemediationLeases;
pub use self::limit::{MaxUnhealthy, Tally};
pub use self::plan::{Notice, Object, Plan, Remedy, Removal, Situation};
use crate::ids::NodeUid;

pub const DEFAULT_NODE_STARTUP_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// What a check takes for unhealthy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Criteria {
    pub conditions: Vec<Rule>,
    /// Zero turns it off.
    pub node_startup_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub type_: String,
    pub status: String,
    pub timeout: Duration,
}

/// A Machine that a check selects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub machine: String,
    pub failed: bool,
    pub deleting: bool,
    pub control_plane: bool,
    /// Metal3 is remediating it, at the request of an annotation.
    pub with_metal3: bool,
    pub last_updated: Option<Timestamp>,
    pub node: Node,
    /// Why it must be left alone for now, whatever its health.
    pub hold: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Node {
    #[default]
    NotYet,
    Gone(String),
    Present {
        name: String,
        uid: NodeUid,
        conditions: Vec<Condition>,
    },
}

impl Node {
    /// Its name, if it exists.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Present { name, .. } => Some(name),
            Self::NotYet | Self::Gone(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub type_: String,
    pub status: String,
    pub since: Option<Timestamp>,
}
