//! What the leader tells each agent.

use aws_lc_rs::{digest, hmac};
use fencepost_core::ids::NodeUid;
use fencepost_core::node::NodeView;
use fencepost_core::report::MAX_TARGETS;
use fencepost_core::watchdog::{ArmingPhase, Generation};
use fencepost_proto::convert::millis;
use fencepost_proto::{names, v1};
use prost::Message;

use crate::index::Index;
use crate::tls::LEASE_KEY;

pub fn assignment(index: &Index, node: &NodeView) -> v1::Assignment {
    let targets: Vec<_> =
        node.targets.iter().filter_map(|uid| index.cluster.node(uid)).take(MAX_TARGETS).collect();
    // Its reports are its own heartbeat and its targets' votes, so they keep the pace of the fastest.
    let report_interval =
        targets.iter().chain([&node]).map(|node| node.policy.timing.report_interval()).min();
    let mut assignment = v1::Assignment {
        report_interval_ms: millis(report_interval.unwrap_or_default()).try_into().unwrap_or(u32::MAX),
        targets: targets.into_iter().map(|target| self::target(index, target)).collect(),
        ..v1::Assignment::default()
    };
    if let Some(keys) = Keys::of(index) {
        assignment.arming = arming(index, node, &keys);
        assignment.wards = wards(index, node, &keys);
    }
    let digest = digest::digest(&digest::SHA256, &assignment.encode_to_vec());
    assignment.id = digest.as_ref().first_chunk().map_or(1, |start| u64::from_le_bytes(*start).max(1));
    assignment
}

fn addresses(index: &Index, node: &NodeView) -> Vec<String> {
    index
        .nodes
        .get(&node.facts.name)
        .iter()
        .flat_map(|details| &details.addresses)
        .map(ToString::to_string)
        .collect()
}

fn target(index: &Index, node: &NodeView) -> v1::Target {
    v1::Target {
        uid: node.facts.uid.to_string(),
        name: node.facts.name.clone(),
        addresses: addresses(index, node),
        kubelet_port: index.nodes.get(&node.facts.name).map_or(0, |details| details.kubelet_port.into()),
        probe_interval_ms: millis(node.policy.timing.probe_interval).try_into().unwrap_or(u32::MAX),
    }
}

fn arming(index: &Index, node: &NodeView, keys: &Keys) -> Option<v1::Arming> {
    let holder = &node.facts.uid;
    let arming = index.cluster.armings.get(holder).filter(|arming| arming.phase != ArmingPhase::Disarmed)?;
    // A witness that is gone keeps its place, since the number of witnesses sets how many must grant.
    let witness = |uid: &NodeUid| v1::Witness {
        uid: uid.to_string(),
        addresses: index.cluster.node(uid).map(|witness| addresses(index, witness)).unwrap_or_default(),
        key: keys.between(holder, uid, arming.generation),
    };
    Some(v1::Arming {
        node_uid: holder.to_string(),
        generation: arming.generation,
        boot_id: arming.boot.to_string(),
        pod_uid: arming.pod.to_string(),
        armed: arming.phase == ArmingPhase::Armed,
        terms: Some(arming.terms.into()),
        witnesses: arming.witnesses.iter().map(witness).collect(),
    })
}

/// Disarmed holders are wards too: they need leases until they have read that in the API.
fn wards(index: &Index, witness: &NodeView, keys: &Keys) -> Vec<v1::Ward> {
    let mut wards: Vec<_> = index.wards_of(&witness.facts.uid).collect();
    wards.sort_by_key(|(_, arming)| arming.phase == ArmingPhase::Disarmed);
    (wards.into_iter().take(MAX_TARGETS))
        .map(|(holder, arming)| v1::Ward {
            holder_uid: holder.to_string(),
            generation: arming.generation,
            terms: Some(arming.terms.into()),
            key: keys.between(holder, &witness.facts.uid, arming.generation),
            revocation_id: index.cluster.grantor.as_ref().and_then(|grantor| grantor.revocation_id(holder)),
        })
        .collect()
}

/// The keys between peers are derived from one stored secret, so that every leader hands out the same ones.
struct Keys(hmac::Key);

impl Keys {
    fn of(index: &Index) -> Option<Self> {
        let secret = index.secrets.get(names::CA)?.data.as_ref()?.get(LEASE_KEY)?;
        Some(Self(hmac::Key::new(hmac::HMAC_SHA256, &secret.0)))
    }

    fn between(&self, holder: &NodeUid, witness: &NodeUid, generation: Generation) -> Vec<u8> {
        hmac::sign(&self.0, format!("{holder}\n{witness}\n{generation}").as_bytes()).as_ref().to_vec()
    }
}
