//! What tests do to the world.

use fencepost_core::device::PowerState;
use fencepost_core::node::Readiness;

use super::machine::State;
use super::{AGGREGATOR, API, World};

impl World {
    /// The machine dies with its power on.
    pub fn crash(&mut self, node: usize) {
        self.machines[node].stop(State::Crashed);
    }

    pub fn freeze(&mut self, node: usize) {
        self.machines[node].state = State::Frozen;
    }

    pub fn reboot(&mut self, node: usize) {
        self.machines[node].reset(self.mono);
    }

    /// As its power button would.
    pub fn set_power(&mut self, node: usize, state: PowerState) {
        self.switches.iter_mut().filter(|switch| switch.wired_to == node).for_each(|it| it.state = state);
    }

    /// `from` no longer gets an answer from any of `to`.
    pub fn cut(&mut self, from: usize, to: impl IntoIterator<Item = usize>) {
        self.cut.extend(to.into_iter().map(|to| (from, to)));
    }

    /// These observers no longer reach the node.
    pub fn hide(&mut self, node: usize, observers: impl IntoIterator<Item = usize>) {
        self.cut.extend(observers.into_iter().map(|observer| (observer, node)));
    }

    /// Cuts these nodes off together, as one island. Their pods go on running.
    pub fn partition(&mut self, island: &[usize]) {
        let others = (0..self.machines.len()).filter(|other| !island.contains(other));
        for other in others.chain([API, AGGREGATOR]) {
            self.cut.extend(island.iter().flat_map(|&node| [(node, other), (other, node)]));
        }
    }

    pub fn heal(&mut self) {
        self.cut.clear();
    }

    /// Saves the wait for the node controller.
    pub fn kubernetes_loses(&mut self, node: usize) {
        self.machines[node].facts.ready = Readiness::Unknown;
    }

    pub fn confirm(&mut self, node: usize) {
        let boot = self.machines[node].facts.boot.clone();
        self.request(node, |requests| requests.confirmed_boot = Some(boot.clone()));
    }
}
