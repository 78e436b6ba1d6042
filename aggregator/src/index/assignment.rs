//! What the leader tells each agent.

use std::time::Duration;

use aws_lc_rs::digest;
use fencepost_core::ids::NodeUid;
use fencepost_core::node::NodeView;
use fencepost_core::report::MAX_TARGETS;
use fencepost_core::watchdog::{ArmingPhase, Generation};
use fencepost_proto::convert::millis;
use fencepost_proto::v1;
use prost::Message;

use super::{Index, PeerKeys};

/// How often a node is probed that has no agent, and has never answered.
const SELDOM: Duration = Duration::from_secs(5);

pub fn assignment(index: &Index, node: &NodeView) -> v1::Assignment {
    let targets: Vec<_> =
        node.targets.iter().filter_map(|uid| index.cluster.node(uid)).take(MAX_TARGETS).collect();
    // Its reports are its own heartbeat and its targets' votes, so they keep the pace of the fastest.
    let report_interval =
        targets.iter().chain([&node]).map(|node| node.policy.timing.report_interval()).min();
    let mut assignment = v1::Assignment {
        report_interval_ms: millis(report_interval.unwrap_or_default()).try_into().unwrap_or(u32::MAX),
        targets: targets.into_iter().map(|target| self::target(index, target)).collect(),
        listen_for_crash_dumps: index.policies.values().any(|entry| entry.policy.crash_dump.is_some()),
        ..v1::Assignment::default()
    };
    let keys = Keys { index, current: PeerKeys::of(index) };
    assignment.arming = arming(index, node, &keys);
    assignment.wards = wards(index, node, &keys);
    let digest = digest::digest(&digest::SHA256, &assignment.encode_to_vec());
    assignment.id = digest.as_ref().first_chunk().map_or(1, |start| u64::from_le_bytes(*start).max(1));
    assignment
}

fn addresses(index: &Index, node: &NodeView) -> Vec<String> {
    let details = index.nodes.get(&node.facts.name);
    details.iter().flat_map(|details| &details.addresses).map(ToString::to_string).collect()
}

fn target(index: &Index, node: &NodeView) -> v1::Target {
    let is_watched = node.has_agent || node.liveness.reached_at().is_some();
    let interval = node.policy.timing.probe_interval.max(if is_watched { Duration::ZERO } else { SELDOM });
    v1::Target {
        uid: node.facts.uid.to_string(),
        name: node.facts.name.clone(),
        addresses: addresses(index, node),
        kubelet_port: index.nodes.get(&node.facts.name).map_or(0, |details| details.kubelet_port.into()),
        probe_interval_ms: millis(interval).try_into().unwrap_or(u32::MAX),
        http_interval_ms: millis(node.policy.timing.http_interval()).try_into().unwrap_or_default(),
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
            revocation_id: index.cluster.lease_issuer.as_ref().and_then(|it| it.revocation_id(holder)),
            disarmed: arming.phase == ArmingPhase::Disarmed,
        })
        .collect()
}

struct Keys<'a> {
    index: &'a Index,
    current: Option<PeerKeys>,
}

impl Keys<'_> {
    /// Empty if the generation was offered under another secret. A new key would reach the holder and its
    /// witnesses at different times, and an outage in between would leave the holder with no lease.
    fn between(&self, holder: &NodeUid, witness: &NodeUid, generation: Generation) -> Vec<u8> {
        let record =
            self.index.cluster.node(holder).and_then(|node| self.index.watchdogs.get(&node.facts.name));
        let offered_under = record.and_then(|record| record.key_id());
        let keys = self.current.as_ref().filter(|keys| offered_under.is_none_or(|id| id == keys.id));
        keys.map(|keys| keys.between(holder, witness, generation)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use fencepost_core::node::NodeFacts;
    use fencepost_core::time::Mono;
    use fencepost_core::timing::Transport;
    use fencepost_proto::crd::{NodeWatchdog, NodeWatchdogSpec, NodeWatchdogStatus};
    use fencepost_proto::names;
    use k8s_openapi::api::core::v1::Secret;
    use serde_json::json;

    use super::*;
    use crate::index::Mirrored;

    fn store_secret(index: &mut Index, letter: &str) {
        let secret = json!({"metadata": {"name": names::CA}, "data": {"lease.key": letter.repeat(44)}});
        serde_json::from_value::<Secret>(secret).unwrap().apply(index, Mono::default());
    }

    /// The lengths of the key that the holder is sent, and of the one that its witness is.
    fn key_lengths(index: &Index) -> [usize; 2] {
        let of = |name: &str| assignment(index, index.cluster.node(&name.into()).unwrap());
        [of("holder").arming.unwrap().witnesses[0].key.len(), of("witness").wards[0].key.len()]
    }

    #[test]
    fn a_generation_is_never_sent_other_keys_and_is_not_withdrawn_with_its_secret() {
        let (mut index, now) = (Index::new(Transport::Grpc), Mono::default());
        for name in ["holder", "witness"] {
            let facts = NodeFacts { uid: name.into(), name: name.into(), ..NodeFacts::default() };
            index.cluster.upsert(facts, index.defaults.clone(), now);
        }
        store_secret(&mut index, "a");
        let (node_uid, witnesses) = ("holder".into(), vec!["witness".into()]);
        let mut record =
            NodeWatchdog::new("holder", NodeWatchdogSpec { node_uid, witnesses, ..Default::default() });
        let key_id = PeerKeys::of(&index).map(|keys| keys.id);
        record.status = Some(NodeWatchdogStatus { phase: ArmingPhase::Armed, key_id, ..Default::default() });
        record.apply(&mut index, now);
        assert_eq!(key_lengths(&index), [32, 32]);

        store_secret(&mut index, "b");
        assert_eq!(key_lengths(&index), [0, 0]);
        Secret::remove(names::CA, &mut index, now);
        assert_eq!(key_lengths(&index), [0, 0]);
    }
}
