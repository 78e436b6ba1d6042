//! `fencepost pause` and `fencepost resume`

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use fencepost_proto::core::policy::Pause;
use fencepost_proto::crd::NodePolicy;
use fencepost_proto::names;
use fencepost_proto::objects::{Namespace, Node};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::author::{self, Reason};
use crate::cluster::Cluster;
use crate::output::{Format, warn};
use crate::{arguments, text};

const AT_ONCE: usize = 8;

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    scope: Scope,
    /// End the pause after this long, such as 30m or 1d [default: at `fencepost resume`]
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
    /// One node or several
    #[arg(value_name = "NODE", value_parser = arguments::node)]
    nodes: Vec<String>,
    /// The nodes that have these labels now, such as rack=r7
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = arguments::selector)]
    selector: Option<String>,
    /// The nodes that this NodePolicy governs
    #[arg(long, value_name = "NAME", value_parser = arguments::policy)]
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
        let (resource, objects) = self.objects(cluster).await?;
        let act = if value.is_some() { "paused" } else { "resumed" };
        let author =
            author::user(cluster).await.map(|user| format!("{act} at {:.3} by {user}", Timestamp::now()));
        let annotations =
            json!({names::PAUSED: value, names::PAUSE_AUTHOR: author, names::PAUSE_REASON: reason});
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        let (api, params) =
            (Api::<DynamicObject>::all_with(cluster.client(), &resource), PatchParams::default());
        let write = async |name: &String| match cluster
            .call_ignoring(&[404], api.patch_metadata(name, &params, &patch))
            .await?
        {
            Some(_) => Ok(name.clone()),
            None => Err(cluster.no_such(&resource, name).await),
        };

        // After a failure no further write starts, and those that are under way are waited for.
        let (mut done, mut failure) = (Vec::new(), None);
        for batch in objects.chunks(AT_ONCE) {
            for written in futures::future::join_all(batch.iter().map(&write)).await {
                match written {
                    Ok(name) => done.push(name),
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
            if failure.is_some() {
                break;
            }
        }
        if !done.is_empty() {
            self.print(format, &resource, &done, value)?;
        }
        let Some(error) = failure else { return Ok(()) };
        let left: Vec<_> = objects.iter().filter(|name| done.binary_search(name).is_err()).collect();
        if objects.len() > 1 {
            bail!("{} could not be {act}: {error:#}", text::some_of(left));
        }
        Err(error)
    }

    /// What carries the annotation, by name. A typing error is caught before anything is changed.
    async fn objects(&self, cluster: &Cluster) -> Result<(ApiResource, Vec<String>)> {
        if self.all {
            return Ok((ApiResource::erase::<Namespace>(&()), vec![names::NAMESPACE.to_owned()]));
        }
        if let Some(policy) = &self.policy {
            return Ok((ApiResource::erase::<NodePolicy>(&()), vec![policy.clone()]));
        }
        let mut nodes = BTreeSet::from_iter(self.nodes.clone());
        if let Some(selector) = &self.selector {
            let (api, params) = (Api::<Node>::all(cluster.client()), ListParams::default().labels(selector));
            nodes.extend(cluster.call(api.list_metadata(&params)).await?.iter().map(ResourceExt::name_any));
            ensure!(!nodes.is_empty(), "no Node matches {selector}; see `kubectl get nodes --show-labels`");
        } else if nodes.len() > 1 {
            let checks = stream::iter(&nodes).map(|node| cluster.check_spelling(node));
            checks.buffered(AT_ONCE).try_collect::<()>().await?;
        }
        Ok((ApiResource::erase::<Node>(&()), Vec::from_iter(nodes)))
    }

    /// As with kubectl, the result is a list if the command line could mean several objects.
    fn print(
        &self,
        format: Format,
        resource: &ApiResource,
        done: &[String],
        value: Option<&str>,
    ) -> Result<()> {
        let results: Vec<_> =
            done.iter().map(|name| json!({"kind": resource.kind, "name": name, "paused": value})).collect();
        let is_list = self.selector.is_some() || self.nodes.len() > 1;
        let state = value.map_or("resumed".to_owned(), |_| Pause::from_annotation(value).to_string());
        let line = |name: &String| match &self.policy {
            _ if self.all => format!("Everything is {state}.\n"),
            Some(_) => format!("The policy {name} is {state}.\n"),
            None => format!("{name} is {state}.\n"),
        };
        format.print(&if is_list { json!(results) } else { json!(results.first()) }, || {
            done.iter().map(line).collect()
        })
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
