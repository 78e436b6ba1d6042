//! No release without proof, and so no pod runs twice.

use fencepost_core::ids::BootId;
use fencepost_core::proof::{Proof, ProofMethod};

use super::Promise;
use crate::cluster::api::Node;
use crate::cluster::kubernetes::is_deployment;
use crate::runtime::Millis;
use crate::world::{Host, World, name};

impl World {
    /// `UnsafeAssumeOff` promises nothing about the boot that it was used on.
    fn is_assumed_off(&self, host: Host) -> bool {
        self.truth.nodes[host].proofs.iter().any(|(proof, _)| proof.method() == ProofMethod::UnsafeAssumeOff)
    }

    /// Ends each proof that no incident stands by any more.
    pub fn end_proofs(&mut self, host: Host) {
        let stands = |proof: &Proof| {
            let mut live =
                self.api.incidents.rows.values().filter(|it| !it.requests.abort && !it.requests.deleted);
            live.any(|it| {
                it.record.as_ref().is_some_and(|it| it.outcome.is_none() && it.proof.as_ref() == Some(proof))
            })
        };
        for (_, end) in self.truth.nodes[host].proofs.iter_mut().filter(|(proof, _)| !stands(proof)) {
            *end = self.now.min(*end);
        }
    }

    /// A release goes on to its next stage, which began at `since`.
    pub fn check_proof_stood(&mut self, host: Host, proof: &Proof, since: Millis) {
        if !self.truth.nodes[host].proofs.iter().any(|(stored, end)| stored == proof && *end >= since) {
            self.breach(Promise::Proof, host, "is released by a proof that no longer stands");
        }
    }

    /// A termination lands. It was meant for `boot`, which has stopped, but a later one may have started the pod.
    pub fn excuse_if_restarted(&mut self, host: Host, boot: &BootId, pod: u64) {
        let later = self.machines[host].boot.as_ref().filter(|running| running.id != *boot);
        if later.is_some_and(|later| later.pods.contains(&pod)) {
            self.tell(host, "a termination lands after a later boot has started the pod");
            self.truth.winding_down.insert(pod);
        }
    }

    pub fn check_single_copy(&mut self, host: Host, started: u64) {
        let workload = self.truth.workloads[&started];
        let is_excused = |uid: &u64| is_deployment(workload) && self.truth.winding_down.contains(uid);
        let is_copy =
            |uid: &u64| *uid != started && self.truth.workloads[uid] == workload && !is_excused(uid);
        let runs_copy =
            |other: &Host| self.machines[*other].boot.as_ref().is_some_and(|it| it.pods.iter().any(is_copy));
        let other = (0..self.machines.len()).filter(runs_copy).find(|other| !self.is_assumed_off(*other));
        if let Some(other) = other.filter(|_| !self.is_assumed_off(host)) {
            self.breach(
                Promise::Proof,
                other,
                format!("runs a pod whose replacement has started on {}", name(host)),
            );
        }
    }

    pub fn check_forced_deletion(&mut self, host: Host, pod: u64, terminated_at: Millis) {
        let runs = self.machines[host].boot.as_ref().is_some_and(|boot| boot.pods.contains(&pod));
        if self.truth.nodes[host].proofs.iter().all(|(_, end)| *end < terminated_at) {
            self.breach(Promise::Proof, host, "had a pod deleted by force with no proof that still stood");
        } else if runs && self.api.pods.get(&pod).is_some() && !self.is_assumed_off(host) {
            self.breach(Promise::Proof, host, "had a pod deleted by force that it is running");
        }
    }

    pub fn check_node_write(&mut self, host: Host, before: &Node, after: &Node) {
        if after.out_of_service && !before.out_of_service {
            self.tell(host, "is tainted out of service");
            if !self.truth.nodes[host]
                .proofs
                .iter()
                .any(|(proof, _)| proof.covers(&after.facts.uid, &after.facts.boot))
            {
                self.breach(Promise::Proof, host, "was tainted out of service with no proof for this boot");
            }
        }
    }
}
