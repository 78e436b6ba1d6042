//! What was done to the lab's machines and network, and when, as its supervisor saw it.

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
    pub what: Happening,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Happening {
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

/// A supervisor process has one lab.
static JOURNAL: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

pub(crate) fn record(what: Happening) {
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
