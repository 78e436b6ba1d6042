//! Undoing with no aggregator, after `kubectl delete -f` has removed it in the middle of an incident.
//!
//! The command then takes fencepost's marks off the Nodes itself. It cannot reach a BMC, the storage or a remediator,
//! so it names what is left of those.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use fencepost_proto::core::incident::Record;
use fencepost_proto::core::workloads::kubevirt::{MARKED_AT, Marking, SCHEDULABLE};
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::names::{
    CORDON_OWNER, OUT_OF_SERVICE_OWNER, OUT_OF_SERVICE_TAINT, UNDO_FINALIZER, UNREACHABLE_CONDITION,
    UNREACHABLE_TAINT,
};
use fencepost_proto::objects::{Node, Taint};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::obstacles::{self, Obstacle};
use super::survey::{Survey, attached_nodes, list};
use super::undo::{POLL_INTERVAL, print_obstacles};
use crate::cluster::Cluster;
use crate::incidents;
use crate::output::Format;

pub async fn nodes(cluster: &Cluster) -> Result<Vec<Node>> {
    list(cluster, Api::all(cluster.client()), &ListParams::default()).await
}

/// The machines that fencepost switched off, or was to leave off, and that have not booted since.
pub fn left_off(survey: &Survey, nodes: &[Node]) -> BTreeSet<String> {
    let is_off = |incident: &&NodeIncident| {
        let node = nodes.iter().find(|node| node.name_any() == incident.spec.node_name);
        // Kubernetes calls a node Ready for most of a minute after it was switched off.
        incident.record().is_some_and(|record| {
            (obstacles::awaits_power_on(record) || !record.switched_off.is_empty() && record.stays_off)
                && node.is_none_or(|node| node.boot_id() == record.boot)
        })
    };
    survey.incidents.iter().filter(is_off).map(|incident| incident.spec.node_name.clone()).collect()
}

pub async fn undo(cluster: &Cluster, format: Format, timeout: Duration) -> Result<()> {
    let (started, mut printed) = (Instant::now(), BTreeSet::new());
    loop {
        let left = undo_once(cluster, format).await?;
        if left.is_empty() {
            return Ok(());
        }
        if started.elapsed() >= timeout || left.iter().all(|obstacle| obstacle.stuck) {
            print_obstacles(&left);
            bail!("fencepost no longer runs, and cannot undo that itself; uninstall again once it is done");
        }
        for obstacle in left.iter().filter(|it| !it.stuck && printed.insert(it.what.clone())) {
            format.print_progress(format!("Waiting: {}", obstacle.what))?;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// An incident is the only record of what is left, so it is let go only after its Node.
async fn undo_once(cluster: &Cluster, format: Format) -> Result<Vec<Obstacle>> {
    let (survey, attached) = tokio::try_join!(Survey::take(cluster), attached_nodes(cluster))?;
    let (mut left, mut kept) = (Vec::new(), BTreeSet::new());
    for incident in &survey.incidents {
        if let Some(obstacle) = incident.record().and_then(|record| needs_a_person(incident, record)) {
            left.push(obstacle);
            kept.insert(incident.spec.node_name.clone());
        }
    }
    for node in nodes(cluster).await?.iter().filter(|node| obstacles::of_node(node).is_some()) {
        let name = node.name_any();
        let obstacle = if kept.contains(&name) {
            continue;
        } else if node.annotations().contains_key(OUT_OF_SERVICE_OWNER) && attached.contains(&name) {
            let what =
                format!("volumes are still attached to {name}, and need its out-of-service taint to detach");
            let remedy = format!(
                "see `kubectl get volumeattachments`, or run `kubectl taint node {name} {OUT_OF_SERVICE_TAINT}-` and \
                 `kubectl annotate node {name} {OUT_OF_SERVICE_OWNER}-`"
            );
            Obstacle::new(what, remedy)
        } else if unmark(cluster, node).await? {
            format.print_progress(format!("Removed fencepost's taints and other marks from {name}"))?;
            continue;
        } else {
            Obstacle::new(format!("the Node {name} changed while its marks were being removed"), "try again")
        };
        left.push(obstacle);
        kept.insert(name);
    }
    for incident in survey.incidents.iter().filter(|incident| !kept.contains(&incident.spec.node_name)) {
        if !remove_finalizer(cluster, incident).await? {
            left.push(Obstacle::new(
                format!("the incident {} keeps changing", incident.name_any()),
                "try again",
            ));
        }
    }
    Ok(left)
}

fn needs_a_person(incident: &NodeIncident, record: &Record) -> Option<Obstacle> {
    let (node, name) = (&incident.spec.node_name, incident.name_any());
    let remediations = record.repair.iter().flat_map(|repair| &repair.remediations);
    let kinds: Vec<_> = remediations.map(|it| it.template.kind.trim_end_matches("Template")).collect();
    let (what, remedy) = if let Some(fence) = &record.storage.fence {
        let fences = fence.names();
        (
            format!("the storage of {node} is still fenced, by the NetworkFence {fences}"),
            format!(
                "reboot {node}, and only then set that object's spec.fenceState to Unfenced; delete it when its status says that this succeeded"
            ),
        )
    } else if let Some(message) = obstacles::blocked_with(incident, "NeverStopped") {
        (format!("the pods of {node} were released, but {message}"), format!("reboot {node}"))
    } else if !kinds.is_empty() {
        (
            format!("a remediator may still be at work on {node}"),
            format!("delete its {}", kinds.join(" and ")),
        )
    } else {
        return None;
    };
    let let_go = format!(
        r#"kubectl patch nodeincident {name} --type=merge -p '{{"metadata":{{"finalizers":null}}}}'"#
    );
    Some(Obstacle::new(what, format!("{remedy}. Then run `{let_go}`")).stuck_if(true))
}

/// False if the Node has changed since it was read.
async fn unmark(cluster: &Cluster, node: &Node) -> Result<bool> {
    let (api, name, params) = (Api::<Node>::all(cluster.client()), node.name_any(), PatchParams::default());
    if cluster
        .call_ignoring(&[404, 409], api.patch(&name, &params, &Patch::Merge(without_marks(node))))
        .await?
        .is_none()
    {
        return Ok(false);
    }
    let conditions = json!({"status": {"conditions": [{"type": UNREACHABLE_CONDITION, "$patch": "delete"}]}});
    cluster.call_ignoring(&[404], api.patch_status(&name, &params, &Patch::Strategic(conditions))).await?;
    Ok(true)
}

/// An annotation tells fencepost's out-of-service taint, cordon and label from someone else's.
fn without_marks(node: &Node) -> Value {
    let owns = |annotation| node.annotations().contains_key(annotation);
    let is_ours = |taint: &&Taint| match taint.key.as_str() {
        OUT_OF_SERVICE_TAINT => taint.effect == "NoExecute" && owns(OUT_OF_SERVICE_OWNER),
        key => key == UNREACHABLE_TAINT,
    };
    let mut patch = json!({
        "metadata": {
            "resourceVersion": node.resource_version(),
            "annotations": {OUT_OF_SERVICE_OWNER: null, CORDON_OWNER: null, MARKED_AT: null},
        },
        "spec": {
            "taints": node.spec.taints.iter().filter(|taint| !is_ours(taint)).collect::<Vec<_>>(),
            "unschedulable": node.spec.unschedulable && !owns(CORDON_OWNER),
        },
    });
    if Marking::due(node.labels(), node.annotations(), false) == Some(Marking::Undo) {
        patch["metadata"]["labels"] = json!({SCHEDULABLE: "true"});
    }
    patch
}

/// False if the incident has changed since it was read.
async fn remove_finalizer(cluster: &Cluster, incident: &NodeIncident) -> Result<bool> {
    let others: Vec<_> = incident.finalizers().iter().filter(|it| *it != UNDO_FINALIZER).collect();
    if others.len() == incident.finalizers().len() {
        return Ok(true);
    }
    let patch = Patch::Merge(
        json!({"metadata": {"resourceVersion": incident.resource_version(), "finalizers": others}}),
    );
    let (api, name, params) = (incidents::api(cluster), incident.name_any(), PatchParams::default());
    Ok(cluster.call_ignoring(&[404, 409], api.patch(&name, &params, &patch)).await?.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::incidents::tests::{blocked, incident};

    #[test]
    fn someone_elses_taint_and_cordon_stay() {
        let taints = json!([
            {"key": OUT_OF_SERVICE_TAINT, "effect": "NoExecute"},
            {"key": "gpu", "effect": "NoSchedule"},
            {"key": UNREACHABLE_TAINT, "effect": "NoSchedule"},
        ]);
        let left = |annotations: Value| {
            let node = json!({"metadata": {"annotations": annotations}, "spec": {"taints": taints, "unschedulable": true}});
            without_marks(&serde_json::from_value(node).unwrap())["spec"].take()
        };
        assert_eq!(left(json!({})), json!({"taints": [taints[0], taints[1]], "unschedulable": true}));
        let ours = json!({OUT_OF_SERVICE_OWNER: "true", CORDON_OWNER: "true"});
        assert_eq!(left(ours), json!({"taints": [taints[1]], "unschedulable": false}));
    }

    #[test]
    fn a_node_whose_old_boot_may_still_write_keeps_its_marks() {
        let is_kept = |status| {
            let incident = incident("i", json!({}), status);
            needs_a_person(&incident, incident.record().unwrap()).is_some()
        };
        assert!(is_kept(json!({"phase": "Closed", "storage": {"fence": {"released": true}}})));
        assert!(is_kept(json!({"conditions": blocked("NeverStopped", "it runs")})));
        assert!(!is_kept(json!({"contained": true, "outOfService": true, "switchedOff": ["bmc"]})));
    }

    #[test]
    fn a_machine_is_left_off_until_it_has_another_boot() {
        let incidents = vec![incident("i", json!({}), json!({"bootID": "old", "switchedOff": ["bmc"]}))];
        let survey = Survey { incidents, ..Survey::default() };
        let is_off = |boot| {
            let node = json!({"metadata": {"name": "n1"}, "status": {"nodeInfo": {"bootID": boot}}});
            left_off(&survey, &[serde_json::from_value(node).unwrap()]).contains("n1")
        };
        assert!(is_off("old") && !is_off("new"));
    }
}
