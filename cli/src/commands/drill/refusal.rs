//! Every reason not to drill, looked at before anything is changed.

use anyhow::{Context, Result, bail};

use super::policy;
use crate::aggregator::Aggregator;
use crate::cluster::Cluster;
use crate::node_details::NodeDetails;

/// The node, if it may be drilled.
pub async fn check(cluster: &Cluster, name: &str) -> Result<NodeDetails> {
    cluster.check_spelling(name).await?;
    let node = Aggregator::connect(cluster).await?.examine(name).await?.nodes.pop();
    let node = NodeDetails::from(node.context("the node was not examined")?);
    match refusal(&node) {
        Some(why) => bail!("{name} was not drilled: {why}"),
        None => Ok(node),
    }
}

fn refusal(it: &NodeDetails) -> Option<String> {
    let (node, name) = (&it.node, &it.node.name);
    if !node.incident.is_empty() {
        return Some(format!("it has an open incident; see `fencepost explain {name}`"));
    }
    if !it.facts.drill_problem.is_empty() {
        return Some(it.facts.drill_problem.clone());
    }
    if it.facts.drill_methods == ["UnsafeAssumeOff"] {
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
    (node.verdict != "Healthy").then(|| {
        format!("it is {}, and a drill needs a Healthy node; see `fencepost explain {name}`", node.verdict)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node_details::tests::healthy;

    type Change = fn(&mut NodeDetails);

    #[test]
    fn only_a_healthy_enforced_node_that_would_be_stopped_is_drilled() {
        assert_eq!(refusal(&healthy("n1")), None);
        let cases: [(Change, &str); 5] = [
            (|it| it.node.mode = "Observe".into(), "fencepost drill n1 --print-policy | kubectl apply"),
            (|it| it.node.incident = "i".into(), "open incident"),
            (|it| it.node.verdict = "Suspect".into(), "needs a Healthy node"),
            (|it| it.facts.drill_problem = "the budget".into(), "the budget"),
            (|it| it.facts.drill_methods = vec!["UnsafeAssumeOff".into()], "stops nothing"),
        ];
        for (change, words) in cases {
            let mut node = healthy("n1");
            change(&mut node);
            assert!(refusal(&node).unwrap().contains(words), "{words}");
        }
    }
}
