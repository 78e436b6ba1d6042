//! Upgrading a running lab to the checkout, by the steps of `docs/upgrading.md`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt};

use crate::cluster::runs_on;
use crate::image::{self, BINARIES, CLI_BINARY};
use crate::lab::Lab;
use crate::product::check_ready;
use crate::protocol::{Request, Spec};
use crate::wait::eventually;
use crate::{cargo, paths};

const ROLLOUT_DEADLINE: Duration = Duration::from_secs(180);
const TAG_VALUE: &str = "image.tag=";

impl Lab {
    /// Returns once every node that is up runs the checkout's programs.
    pub async fn upgrade(&self) -> Result<()> {
        self.begin_upgrade().await?;
        self.finish_upgrade().await
    }

    /// Installs the checkout's image and chart, and returns once the aggregators are replaced.
    pub async fn begin_upgrade(&self) -> Result<()> {
        let mut spec = Spec::read(&self.dir)?;
        ensure!(spec.fencepost_cli.is_some(), "this lab is bare: it has no fencepost to upgrade");
        let binaries = cargo::build(&BINARIES, spec.variant.release).await?;
        // Kubernetes replaces the pods only if the tag changes, and the version may not have.
        let tag = format!("{}-{}", spec.variant.tag(), Timestamp::now().as_second());
        let archive = image::pack(&binaries, spec.variant, tag.clone()).await?;
        eprintln!("lab: giving every machine the image {}:{tag}", image::REPOSITORY);
        for node in spec.machines() {
            self.call::<()>(Request::ImportImage(node, archive.clone())).await?;
        }

        spec.chart = paths::chart();
        spec.chart_values.retain(|value| !value.starts_with(TAG_VALUE));
        spec.chart_values.push(format!("{TAG_VALUE}{tag}"));
        spec.fencepost_cli = Some(binaries.join(CLI_BINARY));
        spec.write(&self.dir)?;
        eprintln!("lab: upgrading fencepost");
        self.upgrade_chart(&[]).await?;

        eventually("the aggregators to be replaced", ROLLOUT_DEADLINE, || async {
            let (down, _) = self.nodes_down_and_up().await?;
            let mut pods = self.pods("aggregator").await?;
            pods.retain(|pod| !down.iter().any(|node| runs_on(pod, node)));
            pods.push(self.leader().await?);
            pods.iter().try_for_each(|pod| check_upgraded(pod, &tag))
        })
        .await
    }

    /// Returns once the agents are replaced too.
    pub async fn finish_upgrade(&self) -> Result<()> {
        let values = Spec::read(&self.dir)?.chart_values;
        let tag = values.iter().rev().find_map(|value| value.strip_prefix(TAG_VALUE)).context("no tag")?;
        let (down, up) = self.nodes_down_and_up().await?;
        if !down.is_empty() {
            // Kubernetes counts their agents as unavailable, and would wait for them before it replaces another.
            let limit = format!("agent.maxUnavailable={}", down.len() + 1);
            eprintln!("lab: setting {limit}, since these nodes are down: {}", down.join(", "));
            self.upgrade_chart(&[&limit]).await?;
        }
        for node in up {
            eventually(&format!("the agent of {node} to be replaced"), ROLLOUT_DEADLINE, || async {
                check_upgraded(&self.agent(&node).await?, tag)
            })
            .await?;
        }
        Ok(())
    }

    /// By the means with which it was installed.
    async fn upgrade_chart(&self, values: &[&str]) -> Result<()> {
        if self.helm(&["list", "--short", "--filter=^fencepost$"]).await?.trim().is_empty() {
            return self.reapply(values).await;
        }
        self.helm_on_chart(&["upgrade", "--reset-then-reuse-values", "fencepost"], values).await.map(drop)
    }

    async fn nodes_down_and_up(&self) -> Result<(Vec<String>, Vec<String>)> {
        let (mut down, mut up) = (Vec::new(), Vec::new());
        for node in Api::<Node>::all(self.client()).list(&Default::default()).await? {
            let name = node.name_any();
            let is_ready = self.condition(&name, "Ready").await? == "True";
            // Kubernetes takes 50 s to notice a machine that is off.
            let is_on = self.power(&name).await.is_ok_and(|power| power.on);
            if is_ready && is_on { up.push(name) } else { down.push(name) }
        }
        Ok((down, up))
    }
}

fn check_upgraded(pod: &Pod, tag: &str) -> Result<()> {
    let image = pod.spec.as_ref().and_then(|spec| spec.containers.first()?.image.as_deref());
    let image = image.unwrap_or_default();
    ensure!(image.ends_with(tag), "the pod {} runs {image}", pod.name_any());
    check_ready(pod)
}
