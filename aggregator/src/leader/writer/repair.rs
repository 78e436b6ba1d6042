//! Draining a node.

use std::collections::BTreeMap;

use anyhow::Context;
use fencepost_proto::names::CORDON_OWNER;
use fencepost_proto::objects::{Node, Pod};
use kube::ResourceExt;
use kube::api::EvictParams;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Enforce, Writer};
use crate::kubernetes::{api, full_name};

/// What the eviction API answers while a disruption budget forbids the eviction.
const TOO_MANY_REQUESTS: u16 = 429;

impl Writer<'_> {
    pub async fn cordon(&self, _: Enforce) -> anyhow::Result<()> {
        self.patch_node(add_cordon).await?.context("the Node is gone").map(drop)
    }

    pub async fn uncordon(&self) -> anyhow::Result<()> {
        self.patch_node(remove_cordon).await.map(drop)
    }

    /// Someone has lifted our cordon, so the next one will be theirs.
    pub async fn disown_lifted_cordon(&self) -> anyhow::Result<()> {
        self.patch_node(|node| remove_cordon(node).filter(|_| !node.spec.unschedulable)).await.map(drop)
    }

    /// Evicts each pod by UID. Returns why one of them has to stay for now, if any has.
    pub async fn evict(&self, _: Enforce, pods: Vec<Pod>) -> anyhow::Result<Option<String>> {
        let refusals = Mutex::new(BTreeMap::new());
        let evict = async |pod: Pod| {
            let params = EvictParams { delete_options: Some(api::by_uid(&pod)), ..EvictParams::default() };
            self.guard.check()?;
            match api::call(self.pod_api(&pod).evict(&pod.name_any(), &params)).await {
                Err(api::Error::Refused(status)) if status.code == TOO_MANY_REQUESTS => {
                    let cause = status.details.iter().flat_map(|details| &details.causes).next();
                    let why = cause.map_or(&status.message, |cause| &cause.message);
                    refusals.lock().insert(full_name(&pod), why.clone());
                    Ok(())
                }
                evicted => Ok(api::unless_gone(evicted)?),
            }
        };
        self.each_pod(pods, evict).await?;
        // Always the same one, or each round would rewrite the incident.
        let first = refusals.into_inner().pop_first();
        Ok(first.map(|(name, why)| format!("pod {name} cannot be evicted yet: {why}")))
    }
}

/// The annotation, in the same write, tells our cordon from someone else's.
fn with_cordon(node: &Node, cordoned: bool) -> Value {
    let annotations = json!({CORDON_OWNER: cordoned.then_some("true")});
    json!({
        "metadata": {"resourceVersion": node.resource_version(), "annotations": annotations},
        "spec": {"unschedulable": cordoned.then_some(true)},
    })
}

fn add_cordon(node: &Node) -> Option<Value> {
    (!node.spec.unschedulable).then(|| with_cordon(node, true))
}

fn remove_cordon(node: &Node) -> Option<Value> {
    node.annotations().contains_key(CORDON_OWNER).then(|| with_cordon(node, false))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn someone_elses_cordon_is_neither_claimed_nor_lifted() {
        let theirs: Node = serde_json::from_value(json!({"spec": {"unschedulable": true}})).unwrap();
        assert_eq!((add_cordon(&theirs), remove_cordon(&theirs)), (None, None));
    }
}
