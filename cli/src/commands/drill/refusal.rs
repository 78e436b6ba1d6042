//! Every reason not to drill, looked at before anything is changed.

use anyhow::{Context, Result, anyhow};

use super::policy;
use crate::commands::doctor::{Severity, Snapshot};
use crate::node_details::NodeDetails;

/// The node, if it may be drilled.
pub fn check(mut snapshot: Snapshot, name: &str) -> Result<NodeDetails> {
    // A drill may use a device that shows no identity: that is how it gets one.
    let devices = snapshot.nodes.iter_mut().flat_map(|it| &mut it.facts.devices);
    devices.for_each(|device| device.identified = true);
    let node = snapshot.nodes.iter().find(|it| it.node.name == name).context("the node was not examined")?;
    refusal(&snapshot, node)
        .map_or_else(|| Ok(node.clone()), |why| Err(anyhow!("{name} was not drilled: {why}")))
}

fn refusal(snapshot: &Snapshot, it: &NodeDetails) -> Option<String> {
    let (node, name) = (&it.node, &it.node.name);
    if !node.incident.is_empty() {
        return Some(format!("it has an open incident; see `fencepost explain {name}`"));
    }
    if let Some(obstacle) = &it.facts.obstacle {
        return Some(obstacle.message.clone());
    }
    if let Some(problem) =
        snapshot.report(Some(name)).findings.iter().find(|it| it.severity == Severity::Problem)
    {
        return Some(format!("{}; `fencepost doctor {name}` gives the fix", problem.summary));
    }
    if it.working_methods() == ["UnsafeAssumeOff"] {
        return Some(
            "only UnsafeAssumeOff works for it, and that stops nothing; add Power or Watchdog".into(),
        );
    }
    if it.is_observed() {
        return Some(format!(
            "it is in Observe mode, in which fencepost changes nothing, and a drill is a real fence; to enforce this \
             one node, run `fencepost drill {name} --print-policy | kubectl apply -f -` and drill again, and \
             afterwards `kubectl delete nodepolicy {}`",
            policy::NAME
        ));
    }
    if node.verdict != "Healthy" {
        return Some(format!(
            "it is {}, and a drill needs a Healthy node; see `fencepost explain {name}`",
            node.verdict
        ));
    }
    let policy = snapshot.overview.policies.iter().find(|policy| policy.name == node.policy)?;
    (policy.unhealthy >= policy.max_unhealthy).then(|| {
        format!(
            "one more unhealthy node would exceed budget.maxUnhealthy of the policy {}, and open its breaker; see \
             `fencepost status`",
            policy.name
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::doctor::tests::{Change, healthy_cluster, hold};

    fn refused(change: Change) -> Option<String> {
        let mut snapshot = healthy_cluster(3);
        change(&mut snapshot);
        check(snapshot, "n1").err().map(|error| error.to_string())
    }

    #[test]
    fn neither_a_device_with_no_identity_nor_another_nodes_device_stops_a_drill() {
        assert_eq!(refused(|it| it.nodes[0].facts.devices[0].identified = false), None);
        assert_eq!(refused(|it| it.nodes[1].facts.devices.clear()), None);
    }

    #[test]
    fn a_drill_is_refused_for_whatever_the_budget_or_doctor_would_refuse() {
        let cases: [(Change, &str); 11] = [
            (
                |it| it.nodes[0].node.mode = "Observe".into(),
                "fencepost drill n1 --print-policy | kubectl apply",
            ),
            (|it| it.nodes[0].node.incident = "i".into(), "open incident"),
            (|it| it.nodes[0].node.verdict = "Suspect".into(), "needs a Healthy node"),
            (|it| hold(it, "FencesPerHour"), "held by FencesPerHour"),
            (|it| hold(it, "ControlPlane"), "held by ControlPlane"),
            (|it| hold(it, "Excluded"), "held by Excluded"),
            (|it| it.overview.policies[0].unhealthy = 1, "maxUnhealthy"),
            (|it| it.nodes[0].facts.devices[0].trust = "Unchecked".into(), "`fencepost doctor n1`"),
            (|it| it.nodes[0].facts.methods = vec!["UnsafeAssumeOff".into()], "stops nothing"),
            (|it| it.replicas.iter_mut().for_each(|it| it.node = "n1".into()), "only working aggregator"),
            (|it| it.overview.leader.clear(), "no aggregator leads"),
        ];
        for (change, words) in cases {
            let why = refused(change).unwrap_or_default();
            assert!(why.contains(words), "{words}: {why}");
        }
    }
}
