//! The faults in force at one instant, replayed from the lab's journal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencepost_lab::{Entry, Host, LabEvent, Node, Protocol};

/// Lighter loss, or the loss of ICMP or IPv4 alone, leaves a link working.
const CUTTING_LOSS_PERCENT: u8 = 90;

#[derive(Default)]
pub struct FaultState {
    /// Every machine that has ever been on, and when it could start its agent after its last reboot.
    rebooted: BTreeMap<Node, Option<Duration>>,
    /// Those that have rebooted and not reached the API since. A kubelet starts no agent until it has.
    waiting: BTreeSet<Node>,
    off: BTreeSet<Node>,
    frozen: BTreeSet<Node>,
    islands: Vec<Vec<Node>>,
    drops: Vec<(Option<Host>, Option<Host>)>,
    control_plane_stopped: bool,
}

impl FaultState {
    pub fn apply(&mut self, entry: &Entry) {
        match &entry.what {
            LabEvent::On(node) => {
                self.rebooted.entry(*node).or_default();
                self.waiting.extend(self.off.take(node));
            }
            LabEvent::Off(node) => {
                self.off.insert(*node);
                self.frozen.remove(node);
            }
            LabEvent::Frozen(node) => _ = self.frozen.insert(*node),
            LabEvent::Thawed(node) => _ = self.frozen.remove(node),
            LabEvent::Partition(island) => self.islands.push(island.clone()),
            LabEvent::Drop { from, to, loss } => {
                if loss.percent >= CUTTING_LOSS_PERCENT && matches!(loss.only, None | Some(Protocol::Tcp)) {
                    self.drops.push((*from, *to));
                }
            }
            LabEvent::Healed => (self.islands, self.drops) = Default::default(),
            LabEvent::ControlPlaneStopped => self.control_plane_stopped = true,
            LabEvent::ControlPlaneStarted => self.control_plane_stopped = false,
            LabEvent::ToldOff(_) | LabEvent::WatchdogReset(_) => {}
        }
        for node in self.waiting.clone() {
            if !self.control_plane_stopped && self.linked(node, Host::ControlPlane) {
                self.waiting.remove(&node);
                self.rebooted.insert(node, Some(entry.at));
            }
        }
    }

    pub fn is_off(&self, node: Node) -> bool {
        self.off.contains(&node)
    }

    pub fn is_frozen(&self, node: Node) -> bool {
        self.frozen.contains(&node)
    }

    /// Off, frozen, or cut off from the control plane and from every node that is not.
    pub fn is_out(&self, node: Node) -> bool {
        let is_inside = |node: Node| self.linked(node, Host::ControlPlane);
        let inside: Vec<_> = self.peers(node).filter(|peer| is_inside(*peer)).collect();
        let is_cut_off = !is_inside(node)
            && !inside.is_empty()
            && !inside.iter().any(|peer| self.linked(node, Host::Node(*peer)));
        self.is_off(node) || self.is_frozen(node) || is_cut_off
    }

    /// The lab does not know where the leader runs, so this is any fault that could keep it from `node`.
    pub fn may_lack_leader(&self, node: Node) -> bool {
        let is_lost = |peer| {
            self.is_out(peer)
                || !self.linked(peer, Host::ControlPlane)
                || !self.linked(node, Host::Node(peer))
        };
        self.control_plane_stopped || self.peers(node).any(is_lost)
    }

    /// More than half of its peers are stopped, parted from it, or have rebooted after `recently`.
    pub fn lacks_witnesses(&self, node: Node, recently: Duration) -> bool {
        let cannot_grant = |peer: &Node| {
            self.off.contains(peer)
                || self.waiting.contains(peer)
                || self.is_frozen(*peer)
                || !self.linked(node, Host::Node(*peer))
                || self.rebooted[peer].is_some_and(|at| at > recently)
        };
        2 * self.peers(node).filter(cannot_grant).count() > self.peers(node).count()
    }

    fn peers(&self, node: Node) -> impl Iterator<Item = Node> {
        self.rebooted.keys().copied().filter(move |peer| *peer != node)
    }

    /// Packets pass both ways.
    fn linked(&self, node: Node, other: Host) -> bool {
        let parts = |island: &Vec<Node>| {
            island.contains(&node) != matches!(other, Host::Node(other) if island.contains(&other))
        };
        let loses = |a: Host, b: Host| {
            self.drops.iter().any(|(from, to)| from.is_none_or(|it| it == a) && to.is_none_or(|it| it == b))
        };
        let node = Host::Node(node);
        !self.islands.iter().any(parts) && !loses(node, other) && !loses(other, node)
    }
}
