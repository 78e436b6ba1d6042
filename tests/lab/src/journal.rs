//! What was done to the lab's machines and network, and when, as its supervisor saw it.

use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::lab::Lab;
use crate::protocol::{Loss, Request};
use crate::topology::{Host, Node};
use crate::writer::uptime;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Of [`uptime`]. A fault is recorded as it begins, and its end once that has taken effect.
    pub at: Duration,
    pub what: LabEvent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LabEvent {
    On(Node),
    /// By any cause.
    Off(Node),
    Frozen(Node),
    Thawed(Node),
    /// Its BMC was told to cut the power, whether or not it obeyed.
    ToldOff(Node),
    WatchdogReset(Node),
    Partition(Vec<Node>),
    /// `None` is every host.
    Drop {
        from: Option<Host>,
        to: Option<Host>,
        loss: Loss,
    },
    Healed,
    ControlPlaneStopped,
    ControlPlaneStarted,
}

impl fmt::Display for LabEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = |host: &Option<Host>| host.map_or("all".to_owned(), |host| host.to_string());
        match self {
            Self::On(node) => write!(f, "{node} came on"),
            Self::Off(node) => write!(f, "{node} went off"),
            Self::Frozen(node) => write!(f, "{node} froze"),
            Self::Thawed(node) => write!(f, "{node} thawed"),
            Self::ToldOff(node) => write!(f, "{node}'s BMC was told to cut the power"),
            Self::WatchdogReset(node) => write!(f, "{node}'s watchdog fired"),
            Self::Partition(island) => {
                island.iter().try_for_each(|node| write!(f, "{node} "))?;
                f.write_str("became an island")
            }
            Self::Drop { from, to, loss } => {
                let only = loss.only.map(|protocol| format!(" of {protocol:?}")).unwrap_or_default();
                write!(f, "{} to {} began to lose {}%{only}", end(from), end(to), loss.percent)
            }
            Self::Healed => f.write_str("the network healed"),
            Self::ControlPlaneStopped => f.write_str("the control plane stopped"),
            Self::ControlPlaneStarted => f.write_str("the control plane started"),
        }
    }
}

/// A supervisor process has one lab.
static JOURNAL: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

pub(crate) fn record(what: LabEvent) {
    let mut journal = JOURNAL.lock().unwrap_or_else(PoisonError::into_inner);
    journal.push(Entry { at: uptime(), what });
}

pub(crate) fn entries() -> Vec<Entry> {
    JOURNAL.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

impl Lab {
    /// Everything since the lab started, oldest first.
    pub async fn journal(&self) -> Result<Vec<Entry>> {
        self.call(Request::Journal).await
    }
}
