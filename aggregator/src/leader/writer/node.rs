//! Patching the Node.

use anyhow::{Context, bail};
use fencepost_proto::objects::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::Value;

use super::Writer;
use crate::kubernetes::api;

const CONFLICT_TRIES: usize = 5;

impl Writer<'_> {
    /// `None` if the Node is gone.
    pub(super) async fn read_node(&self) -> Result<Option<Node>, api::Error> {
        let node = api::call(Api::<Node>::all(self.client().clone()).get_opt(self.name)).await?;
        Ok(node.filter(|node| node.uid().as_deref() == Some(self.uid.as_str())))
    }

    /// Reads the Node live and applies what `edit` makes of it. `None` if the Node is gone.
    pub(super) async fn patch_node(
        &self,
        edit: impl Fn(&Node) -> Option<Value>,
    ) -> anyhow::Result<Option<Node>> {
        self.retry_conflicts(|| async {
            let Some(node) = self.read_node().await? else { return Ok(None) };
            self.send_patch(edit(&node)).await.map(|patched| patched.or(Some(node)))
        })
        .await
    }

    /// The patch must carry the resourceVersion of the Node that it was made from.
    pub(super) async fn send_patch(&self, patch: Option<Value>) -> anyhow::Result<Option<Node>> {
        let Some(patch) = patch else { return Ok(None) };
        let (api, params) = (Api::<Node>::all(self.client().clone()), PatchParams::default());
        self.guard.check()?;
        let patched = match patch.get("status") {
            Some(_) => api::write(api.patch_status(self.name, &params, &Patch::Strategic(&patch))).await,
            None => api::write(api.patch(self.name, &params, &Patch::Merge(&patch))).await,
        };
        patched.map(Some).context("cannot update the Node")
    }

    pub(super) async fn retry_conflicts<T, F>(&self, attempt: impl Fn() -> F) -> anyhow::Result<T>
    where
        F: Future<Output = anyhow::Result<T>>,
    {
        for _ in 0..CONFLICT_TRIES {
            match attempt().await {
                Err(error) if error.downcast_ref().is_some_and(api::Error::is_conflict) => {}
                done => return done,
            }
        }
        bail!("cannot update the Node: it keeps changing")
    }
}
