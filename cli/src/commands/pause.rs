//! `fencepost pause` and `fencepost resume`

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use fencepost_proto::core::policy::Pause;
use fencepost_proto::crd::NodePolicy;
use fencepost_proto::names;
use fencepost_proto::objects::{Namespace, Node};
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::arguments;
use crate::author::{self, Reason};
use crate::cluster::Cluster;
use crate::output::{Format, warn};

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    scope: Scope,
    /// End the pause after this long [default: at `fencepost resume`]
    #[arg(long = "for", value_name = "DURATION", value_parser = arguments::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    reason: Reason,
}

#[derive(Args)]
pub struct End {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    reason: Reason,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Scope {
    /// One node
    #[arg(value_parser = arguments::name)]
    node: Option<String>,
    /// The nodes that this NodePolicy governs
    #[arg(long, value_name = "NAME", value_parser = arguments::name)]
    policy: Option<String>,
    /// Everything
    #[arg(long)]
    all: bool,
}

impl Start {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let value = annotation(Timestamp::now(), self.duration)?;
        self.scope.annotate(cluster, format, Some(&value), self.reason).await
    }
}

impl End {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        self.scope.annotate(cluster, format, None, self.reason).await?;
        // Only a hint, so a caller who may not read the Namespace goes without it.
        if !self.scope.all
            && let Ok(namespace) =
                cluster.call(Api::<Namespace>::all(cluster.client()).get(names::NAMESPACE)).await
            && let pause =
                Pause::from_annotation(namespace.annotations().get(names::PAUSED).map(String::as_str))
            && pause.holds(Timestamp::now())
        {
            warn(&format!("everything is still {pause}; `fencepost resume --all` ends that"));
        }
        Ok(())
    }
}

impl Scope {
    /// Sets or removes the annotation. A merge patch of these keys overwrites nothing else, so it needs no precondition.
    async fn annotate(
        &self,
        cluster: &Cluster,
        format: Format,
        value: Option<&str>,
        Reason { reason }: Reason,
    ) -> Result<()> {
        let (resource, name, subject) = self.object();
        let api = Api::<DynamicObject>::all_with(cluster.client(), &resource);
        let act = if value.is_some() { "paused" } else { "resumed" };
        let author =
            author::user(cluster).await.map(|user| format!("{act} at {:.3} by {user}", Timestamp::now()));
        let annotations =
            json!({names::PAUSED: value, names::PAUSE_AUTHOR: author, names::PAUSE_REASON: reason});
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        let params = PatchParams::default();
        if cluster.call_ignoring(&[404], api.patch_metadata(name, &params, &patch)).await?.is_none() {
            return Err(cluster.no_such(&resource, name).await);
        }
        let result = json!({"kind": resource.kind, "name": name, "paused": value});
        format.print(&result, || match value {
            Some(_) => format!("{subject} is {}.", Pause::from_annotation(value)),
            None => format!("{subject} is resumed."),
        })
    }

    /// The object that carries the annotation, and what to call it.
    fn object(&self) -> (ApiResource, &str, String) {
        match (&self.node, &self.policy) {
            (Some(node), _) => (ApiResource::erase::<Node>(&()), node, node.clone()),
            (_, Some(policy)) => {
                (ApiResource::erase::<NodePolicy>(&()), policy, format!("The policy {policy}"))
            }
            _ => (ApiResource::erase::<Namespace>(&()), names::NAMESPACE, "Everything".to_owned()),
        }
    }
}

fn annotation(now: Timestamp, duration: Option<Duration>) -> Result<String> {
    let Some(duration) = duration else { return Ok("true".to_owned()) };
    // In whole seconds, and never shorter than was asked for.
    let end = now.checked_add(duration + Duration::from_nanos(999_999_999))?;
    Ok(format!("{end:.0}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_aggregator_reads_the_annotation_as_it_was_meant() {
        let now: Timestamp = "2030-01-01T12:00:00.25Z".parse().unwrap();
        let read = |duration| Pause::from_annotation(Some(&annotation(now, duration).unwrap()));
        assert_eq!(read(None), Pause::Indefinite);
        let end = "2030-01-01T13:00:01Z".parse().unwrap();
        assert_eq!(read(Some(Duration::from_secs(3600))), Pause::Until(end));
    }
}
