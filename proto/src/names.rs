//! The names and limits that the programs, the chart and users share.

use aws_lc_rs::digest::{SHA256, digest};
use fencepost_core::ids::NodeUid;
pub use fencepost_core::policy::UNINSTALL_POLICY;

pub const NAMESPACE: &str = "fencepost";
pub const LEADER_LEASE: &str = "fencepost";
/// The aggregator's Deployment, Service and ServiceAccount, and the name in its certificate.
pub const AGGREGATOR: &str = "fencepost-aggregator";
/// The agent's DaemonSet, ServiceAccount, ClusterRole, Role, and the bindings of both.
pub const AGENT: &str = "fencepost-agent";
pub const AGGREGATOR_PODS: &str = "app.kubernetes.io/name=fencepost,app.kubernetes.io/component=aggregator";
pub const AGENT_PODS: &str = "app.kubernetes.io/name=fencepost,app.kubernetes.io/component=agent";

/// The Secret with the aggregator's CA, and the ConfigMap in which agents find its certificate.
pub const CA: &str = "fencepost-ca";
pub const CA_CERT_KEY: &str = "ca.crt";
/// The audience of the token with which an agent proves its node.
pub const TOKEN_AUDIENCE: &str = "fencepost.dev";

pub const AGENT_PORT: u16 = 9741;
pub const INTAKE_PORT: u16 = 9742;
pub const STATUS_PORT: u16 = 9743;
pub const HEALTH_PORT: u16 = 9744;
/// The name of the intake's port in the aggregator's Service and pods.
pub const INTAKE_PORT_NAME: &str = "intake";
pub const STATUS_PORT_NAME: &str = "status";

pub const MAX_REPORT_BYTES: usize = 16 * 1024;
pub const MAX_ASSIGNMENT_BYTES: usize = 64 * 1024;
/// How many of a node's InternalIPs are probed.
pub const MAX_ADDRESSES: usize = 8;

pub const UNREACHABLE_TAINT: &str = "fencepost.dev/unreachable";
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// On a Node whose out-of-service taint is fencepost's own.
pub const OUT_OF_SERVICE_OWNER: &str = "fencepost.dev/out-of-service";
/// On a Node whose cordon is fencepost's own.
pub const CORDON_OWNER: &str = "fencepost.dev/cordoned";
pub const UNREACHABLE_CONDITION: &str = "PeerUnreachable";
/// On a Node, a NodePolicy, or the product's Namespace, where it pauses everything.
pub const PAUSED: &str = "fencepost.dev/paused";
/// Beside it: `paused at TIME by USER` or `resumed at TIME by USER`, and what that user gave as `--reason`.
pub const PAUSE_AUTHOR: &str = "fencepost.dev/pause-author";
pub const PAUSE_REASON: &str = "fencepost.dev/pause-reason";
/// A label on a NodeIncident that `fencepost drill` opened.
pub const DRILL: &str = "fencepost.dev/drill";
/// On a pod: the `hostPath` volumes, with commas between, that a storage proof may ignore.
pub const LOCAL_VOLUMES: &str = "fencepost.dev/local-volumes";
/// A label on fencepost's NetworkFences, which says what each is for: `fence` or `check`.
pub const NETWORK_FENCE: &str = "fencepost.dev/purpose";
/// On a NodeIncident that has something to undo.
pub const UNDO_FINALIZER: &str = "fencepost.dev/undo";
/// In the message of a NodeWatchdog whose device runs and cannot be stopped.
pub const UNSTOPPABLE_WATCHDOG: &str = "the node resets if the agent exits";

/// The ConfigMap with the history of silences.
pub const HISTORY: &str = "fencepost-history";
/// The ConfigMap with the templates from which MachineHealthChecks have made objects.
pub const HEALTH_CHECK_TEMPLATES: &str = "fencepost-machine-health-checks";
/// Where medik8s' Leases say who is repairing a node.
pub const REPAIR_LEASES: &str = "medik8s-leases";
/// How the holder of such a Lease begins, if it is a MachineHealthCheck that fencepost serves.
pub const HEALTH_CHECK_HOLDER: &str = "fencepost/MachineHealthCheck/";

/// The ConfigMap transport. The leader makes two ConfigMaps for each node; the agent may only fill its report.
pub mod configmap {
    /// Each node costs the API server a write every few seconds.
    pub const MAX_NODES: usize = 250;
    /// On both. Agents cannot change it, nor the annotation that names their node.
    pub const TRANSPORT_LABEL: &str = "fencepost.dev/transport";
    /// With the value `true`, on every report.
    pub const REPORT_LABEL: &str = "unreachable-nodes";
    /// An annotation that names the node. The admission policy compares it with the agent's token.
    pub const NODE: &str = "fencepost.dev/node";
    /// In `binaryData`: the encoded Report, or the encoded Assignment.
    pub const REPORT_KEY: &str = "report";
    pub const ASSIGNMENT_KEY: &str = "assignment";
    /// In `data`, for tools that read mpodr's reports.
    pub const LAST_CHECKED: &str = "lastChecked";
    pub const UNREACHABLE_CSV: &str = "unreachableNodesCSV";
    pub const CHECKED_BY_IP: &str = "checkedByIP";

    pub fn report(node: &str) -> String {
        format!("report-{}", super::shortened(node))
    }

    pub fn assignment(node: &str) -> String {
        format!("assignment-{}", super::shortened(node))
    }
}

/// The name of a node's next incident, given the names that exist. Whoever opens it picks the same one.
pub fn next_incident<'a>(node: &str, uid: &NodeUid, existing: impl IntoIterator<Item = &'a str>) -> String {
    let prefix = format!("{}-{}-", shortened(node), short_hash(uid.as_str()));
    let episodes = existing.into_iter().filter_map(|name| name.strip_prefix(&prefix)?.parse::<u32>().ok());
    format!("{prefix}{}", episodes.max().unwrap_or(0).saturating_add(1))
}

/// The node in a name that [`next_incident`] made.
pub fn node_of_incident(incident: &str) -> Option<&str> {
    incident.rsplitn(3, '-').nth(2)
}

/// Leaves room for a prefix or a suffix in a name of at most 253 characters.
pub fn shortened(node: &str) -> String {
    const ROOM: usize = 200;
    match node.get(..ROOM) {
        Some(start) if node.len() > ROOM => {
            format!("{}-{}", start.trim_end_matches(['.', '-']), short_hash(node))
        }
        _ => node.to_owned(),
    }
}

fn short_hash(text: &str) -> String {
    sha256_hex(text.as_bytes())[..8].to_owned()
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn episodes_count_up_for_one_node_and_start_again_for_its_namesake() {
        let (old, new) = (NodeUid::from("old"), NodeUid::from("new"));
        let first = next_incident("n1", &old, []);
        assert_eq!(first, "n1-cba06b57-1");
        assert_eq!(next_incident("n1", &old, [first.as_str(), "n1-cba06b57-9", "by-hand"]), "n1-cba06b57-10");
        assert!(next_incident("n1", &new, [first.as_str()]).ends_with("-1"));
    }

    #[test]
    fn the_longest_node_names_give_valid_and_distinct_object_names() {
        let [a, b] = ["a", "b"].map(|end| format!("{}.{}{end}", "x".repeat(199), "y".repeat(52)));
        assert_ne!(configmap::report(&a), configmap::report(&b));
        for name in [configmap::assignment(&a), next_incident(&a, &"uid".into(), [])] {
            assert!(name.len() <= 253 && !name.contains(".-"), "{name}");
        }
    }
}
