//! The driver's controller: it carries out the VolumeAttachments of Kubernetes' attach-detach controller.

use std::fs;
use std::path::Path;
use std::pin::pin;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::Patch;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::attachment;
use crate::cluster;
use crate::paths::LabDir;

const FINALIZER: &str = "lab.test/attached";

pub async fn run(dir: LabDir) -> Result<()> {
    let api = Api::<VolumeAttachment>::all(cluster::connect(&dir.pki("admin.kubeconfig")).await?);
    let mut changes = pin!(watcher(api.clone(), Default::default()).default_backoff().applied_objects());
    while let Some(changed) = changes.next().await {
        if let Err(error) = async { reconcile(&api, &dir.disk(), changed?).await }.await {
            eprintln!("attacher: {error:#}");
        }
    }
    Ok(())
}

async fn reconcile(api: &Api<VolumeAttachment>, disk: &Path, wanted: VolumeAttachment) -> Result<()> {
    let (name, node, params) = (wanted.name_any(), &wanted.spec.node_name, Default::default());
    let volume = wanted.spec.source.persistent_volume_name.as_ref().context("it names no volume")?;
    let file = attachment(disk, volume);
    let holder = fs::read_to_string(&file).ok();
    let finalizers = |list: &[&str]| Patch::Merge(json!({"metadata": {"finalizers": list}}));

    if wanted.metadata.deletion_timestamp.is_some() {
        if holder.as_ref() == Some(node) {
            fs::remove_file(file)?;
        }
        api.patch(&name, &params, &finalizers(&[])).await?;
    } else if wanted.finalizers().is_empty() {
        ensure!(holder.is_none_or(|holder| holder == *node), "{volume} is attached to another node");
        api.patch(&name, &params, &finalizers(&[FINALIZER])).await?;
        fs::write(file, node)?;
        api.patch_status(&name, &params, &Patch::Merge(json!({"status": {"attached": true}}))).await?;
    }
    Ok(())
}
