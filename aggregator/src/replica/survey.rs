//! What else in the cluster would die with a node, or act on its death. Only forecasts use it, so it is polled.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::forecast::{OtherTool, Webhook};
use fencepost_proto::names;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use tracing::warn;

use super::Replica;
use crate::kubernetes::webhooks::{self, Server};
use crate::kubernetes::{api, list};

const EVERY: Duration = Duration::from_secs(10);
const LONGHORN_SETTING: &str = "metadata.name=node-down-pod-deletion-policy";

pub async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    loop {
        replica.survey().await;
        tokio::time::sleep(EVERY).await;
    }
}

impl Replica {
    /// What cannot be read stays as it was.
    pub async fn survey(&self) {
        let own = Server::Service { namespace: names::NAMESPACE.into(), name: names::AGGREGATOR.into() };
        let (replicas, webhooks, tools) =
            tokio::join!(self.hosts_of(&own), self.read_webhooks(), self.read_tools());
        let surroundings = &mut self.index().surroundings;
        let results = [
            replicas.map(|nodes| surroundings.replica_nodes = nodes),
            webhooks.map(|webhooks| surroundings.webhooks = webhooks),
            tools.map(|tools| surroundings.other_tools = tools),
        ];
        if let Some(error) = results.into_iter().find_map(Result::err) {
            warn!(%error, "cannot read all that a forecast needs");
        }
    }

    /// The nodes on which the server runs, apart from those that are lost.
    async fn hosts_of(&self, server: &Server) -> Result<BTreeSet<String>, api::Error> {
        let mut nodes = match server {
            Server::Service { namespace, name } => {
                webhooks::nodes_serving(&self.client, namespace, name).await?
            }
            Server::Address(address) => (self.index().nodes.iter())
                .filter(|(_, node)| node.addresses.contains(address))
                .map(|(name, _)| name.clone())
                .collect(),
        };
        let index = self.index();
        nodes.retain(|name| index.node(name).is_none_or(|node| !node.judgement.verdict.calls_for_fence()));
        Ok(nodes)
    }

    async fn read_webhooks(&self) -> Result<Vec<Webhook>, api::Error> {
        let (mut hosts, mut found) = (BTreeMap::new(), Vec::new());
        for webhook in webhooks::failing_closed(&self.client).await? {
            let nodes = match webhook.server().map(|server| hosts.entry(server)) {
                Some(Entry::Occupied(known)) => known.into_mut(),
                Some(Entry::Vacant(new)) => {
                    let nodes = self.hosts_of(new.key()).await?;
                    new.insert(nodes)
                }
                None => continue,
            };
            if let Some(node) = nodes.first().filter(|_| nodes.len() == 1).cloned() {
                let can_move = webhook.can_move(&self.client).await?;
                found.push(Webhook { name: webhook.name().to_owned(), node, can_move });
            }
        }
        Ok(found)
    }

    /// The other tools are known by their pods.
    async fn read_tools(&self) -> Result<BTreeSet<OtherTool>, api::Error> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("longhorn.io", "v1beta2", "Setting"));
        let (settings, params) = (Api::all_with(self.client.clone(), &kind), ListParams::default());
        let if_on =
            |it: DynamicObject| (it.data["value"].as_str()? != "do-nothing").then_some(OtherTool::Longhorn);
        match list::picking(settings, params.fields(LONGHORN_SETTING), if_on).await {
            Err(error) if error.is_not_found() => Ok(BTreeSet::new()),
            tools => tools.map(BTreeSet::from_iter),
        }
    }
}
