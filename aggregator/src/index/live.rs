//! Checking the index against a live read. A watch cannot say how far behind it is.

use fencepost_core::node::NodeFacts;
use fencepost_proto::crd::NodePolicy;
use fencepost_proto::objects::{Namespace, Node};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;

use super::nodes::{details_of, facts_of};
use super::{Index, pause_of};

/// Beside a Node itself, everything by which an operator can say "not now".
pub struct LiveRules {
    pub policies: Vec<PartialObjectMeta<NodePolicy>>,
    /// It holds the pause on everything.
    pub namespace: Namespace,
}

impl Index {
    pub fn agrees_with(&self, node: Option<&Node>, rules: &LiveRules) -> bool {
        node.is_none_or(|node| self.agrees_on_node(node)) && self.agrees_on_rules(rules)
    }

    fn agrees_on_node(&self, live: &Node) -> bool {
        let details = details_of(live);
        self.node(&live.name_any()).is_some_and(|known| {
            // Readiness changes by itself, and only ever lets a fence start.
            let facts = NodeFacts { ready: known.facts.ready, ..facts_of(live, &details, &known.policy) };
            known.facts == facts && known.policy == self.policy_for(&details.labels)
        })
    }

    fn agrees_on_rules(&self, LiveRules { policies, namespace }: &LiveRules) -> bool {
        let same_policy = |live: &PartialObjectMeta<NodePolicy>| {
            self.policies.get(&live.name_any()).is_some_and(|known| {
                let known = &known.object;
                (known.uid(), known.metadata.generation, pause_of(known))
                    == (live.uid(), live.metadata.generation, pause_of(live))
            })
        };
        policies.len() == self.policies.len()
            && policies.iter().all(same_policy)
            && pause_of(namespace) == self.cluster.pause
    }
}

#[cfg(test)]
mod tests {
    use fencepost_core::time::Mono;
    use fencepost_core::timing::Transport;
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;
    use crate::index::Mirrored;

    fn object<K: DeserializeOwned>(name: &str, mut metadata: Value) -> K {
        metadata["name"] = name.into();
        serde_json::from_value(json!({"metadata": metadata, "spec": {}})).unwrap()
    }

    #[test]
    fn a_pause_or_an_edit_that_the_watches_missed_is_a_difference() {
        let mut index = Index::new(Transport::Grpc);
        object::<Node>("n1", json!({})).apply(&mut index, Mono::default());
        object::<NodePolicy>("all", json!({"generation": 1})).apply(&mut index, Mono::default());
        let agrees = |node, policy: Option<Value>, namespace| {
            let policies = policy.map(|policy| object("all", policy)).into_iter().collect();
            index.agrees_with(
                Some(&object("n1", node)),
                &LiveRules { policies, namespace: object("fencepost", namespace) },
            )
        };
        let (plain, first) = (|| json!({}), || Some(json!({"generation": 1})));
        let paused = || json!({"generation": 1, "annotations": {"fencepost.dev/paused": "true"}});

        assert!(agrees(plain(), first(), plain()));
        assert!(!agrees(paused(), first(), plain()));
        assert!(!agrees(plain(), Some(paused()), plain()));
        assert!(!agrees(plain(), first(), paused()));
        assert!(!agrees(plain(), Some(json!({"generation": 2})), plain()));
        assert!(!agrees(plain(), None, plain()));
    }
}
