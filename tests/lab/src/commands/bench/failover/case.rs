//! What is timed.

use std::fmt;

use serde::Serialize;

use self::Fault::{Partition, PowerOff};
use self::Load::{Full, OnePod, Volume};
use self::Mover::{Fencepost, Kubernetes, Oracle};

pub const CASES: [Case; 9] = [
    Case { mover: Fencepost("Fast"), fault: PowerOff, load: OnePod },
    Case { mover: Fencepost("Balanced"), fault: PowerOff, load: OnePod },
    Case { mover: Fencepost("Fast"), fault: Partition, load: OnePod },
    Case { mover: Fencepost("Balanced"), fault: Partition, load: OnePod },
    Case { mover: Oracle, fault: PowerOff, load: OnePod },
    Case { mover: Kubernetes, fault: PowerOff, load: OnePod },
    Case { mover: Fencepost("Fast"), fault: PowerOff, load: Volume },
    Case { mover: Oracle, fault: PowerOff, load: Volume },
    Case { mover: Fencepost("Fast"), fault: PowerOff, load: Full },
];

#[derive(Clone, Copy, PartialEq)]
pub struct Case {
    pub mover: Mover,
    pub fault: Fault,
    pub load: Load,
}

/// Who frees the pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Mover {
    /// By Power, on this profile.
    Fencepost(&'static str),
    /// Taints the node and deletes the pod at the instant of the fault. No tool can be faster.
    Oracle,
    /// The node is tainted out of service at the instant of the fault, and Kubernetes does the rest.
    Kubernetes,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    PowerOff,
    Partition,
}

/// What the node holds.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Load {
    OnePod,
    /// One pod with a ReadWriteOnce volume.
    Volume,
    /// As many pods as a kubelet takes.
    Full,
}

impl Case {
    /// An oracle has to cut the power, whatever the fault.
    pub fn floor(self) -> Self {
        Self { mover: Oracle, fault: PowerOff, load: if self.load == Volume { Volume } else { OnePod } }
    }

    /// Of those that run beside fencepost.
    pub fn mostly_waits(&self) -> bool {
        self.load == Volume || (self.mover, self.fault) == (Fencepost("Balanced"), Partition)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mover = match self.mover {
            Fencepost(profile) => profile,
            Oracle => "the floor",
            Kubernetes => "Kubernetes alone",
        };
        let fault = if self.fault == PowerOff { "power-off" } else { "partition" };
        let load = match self.load {
            OnePod => "",
            Volume => ", with a volume",
            Full => ", 110 pods",
        };
        write!(f, "{mover}, {fault}{load}")
    }
}
