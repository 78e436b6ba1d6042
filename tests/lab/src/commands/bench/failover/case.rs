//! What is timed.

use std::fmt;

use fencepost_lab::{Leader, Options};
use serde::Serialize;

use self::Fault::{Partition, PowerOff};
use self::Load::{Ceph, Full, OnePod, Volume, VolumeQuickStatus};
use self::Mover::{Fencepost, Kubernetes, Oracle, Pacemaker};

/// For [`Load::VolumeQuickStatus`].
const QUICK_STATUS_SECONDS: u8 = 2;

/// In the order of the results.
pub const CASES: [Case; 22] = [
    Case::new(Fencepost("Fast"), PowerOff, OnePod),
    Case::new(Fencepost("Balanced"), PowerOff, OnePod),
    Case::new(Fencepost("Fast"), Partition, OnePod),
    Case::new(Fencepost("Balanced"), Partition, OnePod),
    Case::new(Oracle, PowerOff, OnePod),
    Case::new(Kubernetes, PowerOff, OnePod),
    Case::new(Pacemaker(Tuning::Default), PowerOff, OnePod),
    Case::new(Pacemaker(Tuning::Default), Partition, OnePod),
    Case::new(Pacemaker(Tuning::Tuned), PowerOff, OnePod),
    Case::new(Pacemaker(Tuning::Tuned), Partition, OnePod),
    Case::new(Fencepost("Fast"), PowerOff, Volume),
    Case::new(Oracle, PowerOff, Volume),
    Case::new(Fencepost("Fast"), PowerOff, VolumeQuickStatus),
    Case::new(Oracle, PowerOff, VolumeQuickStatus),
    Case::new(Fencepost("Fast"), PowerOff, Full),
    Case::new(Fencepost("Balanced"), Partition, Ceph),
    Case::stacked(Fencepost("Balanced"), Leads::Etcd, true),
    Case::stacked(Fencepost("Balanced"), Leads::Controllers, true),
    Case::stacked(Fencepost("Balanced"), Leads::Fencepost, true),
    Case::stacked(Fencepost("Balanced"), Leads::All, true),
    Case::stacked(Fencepost("Balanced"), Leads::All, false),
    Case::stacked(Kubernetes, Leads::All, false),
];

#[derive(Clone, Copy, PartialEq)]
pub struct Case {
    pub mover: Mover,
    pub fault: Fault,
    pub load: Load,
    pub stacked: Option<Stacked>,
}

/// The node is one of three that run the control plane.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Stacked {
    pub leads: Leads,
    pub release_leases: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Leads {
    Etcd,
    /// The controller manager and the scheduler.
    Controllers,
    Fencepost,
    All,
}

impl Leads {
    pub fn includes(self, leader: Leader) -> bool {
        match self {
            Self::Etcd => leader == Leader::Etcd,
            Self::Controllers => matches!(leader, Leader::ControllerManager | Leader::Scheduler),
            Self::Fencepost => leader == Leader::Fencepost,
            Self::All => true,
        }
    }
}

/// Who frees the pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Mover {
    /// On this profile. By Power, unless the load is Ceph.
    Fencepost(&'static str),
    /// Taints the node and deletes the pod at the instant of the fault. No tool can be faster.
    Oracle,
    /// The node is tainted out of service at the instant of the fault, and Kubernetes does the rest.
    Kubernetes,
    /// With Corosync and `fence_redfish`, in place of Kubernetes and fencepost.
    Pacemaker(Tuning),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tuning {
    Default,
    /// To Fast's detection time.
    Tuned,
}

impl Tuning {
    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Tuned => "tuned",
        }
    }
}

/// What a case runs on. Cases with the same setup can share a lab.
#[derive(PartialEq)]
pub enum Setup {
    Kubernetes(Options),
    Pacemaker(Tuning),
}

/// When a case runs. Those that mostly wait run in three labs side by side, and then the others have the host to themselves.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    First,
    Second,
    Third,
    Alone,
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
    /// The same, with kubelets that look at their status more often than by default.
    VolumeQuickStatus,
    /// As many pods as a kubelet takes.
    Full,
    /// One pod with an RBD volume. The BMC is dead, so only Storage can free it.
    Ceph,
}

impl Case {
    const fn new(mover: Mover, fault: Fault, load: Load) -> Self {
        Self { mover, fault, load, stacked: None }
    }

    const fn stacked(mover: Mover, leads: Leads, release_leases: bool) -> Self {
        Self { mover, fault: PowerOff, load: OnePod, stacked: Some(Stacked { leads, release_leases }) }
    }

    /// An oracle has to cut the power, whatever the fault.
    pub fn floor(self) -> Self {
        let load = match self.load {
            OnePod | Full => OnePod,
            Volume | Ceph => Volume,
            VolumeQuickStatus => VolumeQuickStatus,
        };
        Self::new(Oracle, PowerOff, load)
    }

    pub fn has_volume(self) -> bool {
        matches!(self.load, Volume | VolumeQuickStatus | Ceph)
    }

    /// The others take as long again, so they run only when they are asked for.
    pub fn is_default(self) -> bool {
        self.stacked.is_none() && self.load != Ceph
    }

    /// Fewer where a run is long.
    pub fn default_runs(self) -> u8 {
        match (self.mover, self.fault, self.load) {
            (Kubernetes, ..) if self.stacked.is_some() => 1,
            _ if self.stacked.is_some() => 3,
            (Kubernetes | Pacemaker(Tuning::Default), ..)
            | (Fencepost("Balanced"), Partition, OnePod)
            | (.., Full) => 3,
            _ => 5,
        }
    }

    pub fn lane(self) -> Lane {
        match (self.mover, self.fault, self.load) {
            _ if !self.is_default() => Lane::Alone,
            (.., Volume) | (Fencepost("Balanced"), Partition, _) => Lane::First,
            (Kubernetes, ..) => Lane::Second,
            (Pacemaker(Tuning::Default), ..) | (.., VolumeQuickStatus) => Lane::Third,
            _ => Lane::Alone,
        }
    }

    /// Sorts the cases of a lane: those of one lab together, and its floor first, which the other rows name.
    pub fn turn(self) -> impl Ord {
        let lab = match (self.mover, self.load) {
            (Pacemaker(_), _) => 1,
            (_, VolumeQuickStatus) => 2,
            _ if self.is_default() => 0,
            _ => 3,
        };
        (lab, self.mover != Oracle)
    }

    pub fn setup(self, release: bool) -> Setup {
        let (bare, usual) = (self.mover == Kubernetes, Options { nodes: 4, release, ..Options::default() });
        Setup::Kubernetes(match (self.mover, self.stacked, self.load) {
            (Pacemaker(tuning), ..) => return Setup::Pacemaker(tuning),
            (_, Some(Stacked { release_leases, .. }), _) => {
                let values = vec![format!("releaseLeases={release_leases}")];
                Options { nodes: 3, stacked: true, bare, values, ..usual }
            }
            (Kubernetes, ..) => Options { nodes: 2, bare, ..usual },
            (.., Ceph) => Options { ceph: true, ..usual },
            (.., VolumeQuickStatus) => Options { csi: true, kubelet_status: QUICK_STATUS_SECONDS, ..usual },
            _ => Options { csi: true, ..usual },
        })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mover = match self.mover {
            Fencepost(profile) => profile,
            Oracle => "the floor",
            Kubernetes => "Kubernetes alone",
            Pacemaker(tuning) => &format!("Pacemaker, {}", tuning.name()),
        };
        let fault = if self.fault == PowerOff { "power-off" } else { "partition" };
        let load = match self.load {
            OnePod => "",
            Volume => ", with a volume",
            VolumeQuickStatus => &format!(", with a volume, status every {QUICK_STATUS_SECONDS} s"),
            Full => ", 110 pods",
            Ceph => ", dead BMC, by Storage",
        };
        let Some(Stacked { leads, release_leases }) = self.stacked else {
            return write!(f, "{mover}, {fault}{load}");
        };
        let leads = match leads {
            Leads::Etcd => "etcd",
            Leads::Controllers => "the controllers",
            Leads::Fencepost => "fencepost",
            Leads::All => "all",
        };
        write!(f, "{mover}, stacked, leads {leads}{}", if release_leases { ", releaseLeases" } else { "" })
    }
}
