//! The handle to a running lab.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs, mem, process};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use crate::commit::Commit;
use crate::image::{self, CLI_BINARY, Variant};
use crate::launch::{self, Owner};
use crate::options::{Kubernetes, Options};
use crate::paths::{self, LabDir};
use crate::protocol::{self, Request, Spec};
use crate::topology::{Node, STACKED_NODES};
use crate::{cargo, cluster, product, tools};

const LAB_BINARY: &str = "lab";

pub struct Lab {
    pub(crate) dir: LabDir,
    /// As the lab started. What an upgrade changes must be read from the file.
    pub(crate) spec: Spec,
    pub(crate) client: kube::Client,
    owner: Option<Owner>,
}

impl Lab {
    /// Starts a lab of the caller's own, which ends when it is dropped or this process ends.
    ///
    /// Returns once every node is Ready and, unless the lab is bare, Healthy with its device Verified.
    pub async fn start(options: Options) -> Result<Self> {
        Self::start_named(&fresh_name(), options).await
    }

    pub async fn start_named(name: &str, options: Options) -> Result<Self> {
        Self::start_adjusted(name, options, |_| {}).await
    }

    /// A bare lab that has this image and this `fencepost` command, and nothing that is built from the checkout.
    pub(crate) async fn start_bare_with(image: PathBuf, command: PathBuf) -> Result<Self> {
        let provide = |spec: &mut Spec| {
            spec.images.push(image);
            spec.fencepost_cli = Some(command);
        };
        Self::start_adjusted(&fresh_name(), Options { bare: true, ..Options::default() }, provide).await
    }

    async fn start_adjusted(name: &str, options: Options, adjust: impl FnOnce(&mut Spec)) -> Result<Self> {
        let dir = LabDir::new(name)?;
        options.validate()?;
        launch::ensure_absent(&dir)?;
        tools::set_up().await?;
        if options.kubernetes == Kubernetes::Oldest {
            tools::oldest_kubernetes().await?;
        }
        if options.stacked {
            tools::haproxy().await?;
        }
        if options.ceph {
            tools::ceph().await?;
        }
        let (lab_binary, mut spec) = (lab_binary().await?, build(&options).await?);
        adjust(&mut spec);

        eprintln!("lab: starting {} nodes as {name}; logs in {}", options.nodes, dir.logs().display());
        let owner = launch::start(&dir, &spec, &lab_binary).await?;
        let supervisor_said = || fs::read_to_string(launch::supervisor_log(&dir)).unwrap_or_default();
        protocol::call::<()>(&dir, &Request::Started)
            .await
            .with_context(|| format!("the lab did not start: {}", supervisor_said().trim()))?;

        let client = cluster::connect(&dir.kubeconfig()).await?;
        let lab = Self { dir, spec, client, owner: Some(owner) };
        lab.wait_for_cluster().await?;
        let labelled = if options.stacked { STACKED_NODES } else { options.control_plane_nodes };
        for node in lab.nodes().iter().take(labelled.into()) {
            lab.kubectl(&["label", "node", node, "node-role.kubernetes.io/control-plane="]).await?;
        }
        if options.ceph {
            lab.add_ceph_objects().await?;
        }
        if let Some(commit) = &options.from {
            eprintln!("lab: installing fencepost as it was at {commit}");
            lab.helm_on_chart(&["install", "fencepost"], &[]).await?;
            lab.finish_install().await?;
        } else if !options.bare {
            eprintln!("lab: installing fencepost");
            lab.install().await?;
        }
        if options.no_devices {
            lab.kubectl(&["delete", "fencedevices", "--all"]).await?;
        }
        Ok(lab)
    }

    /// Leaves the lab running after this process has ended.
    pub async fn detach(self) -> Result<()> {
        self.call::<()>(Request::Detach).await?;
        mem::forget(self.owner);
        Ok(())
    }

    /// A handle to a lab that something else started. Dropping it ends nothing.
    pub async fn attach(name: &str) -> Result<Self> {
        tools::require_root()?;
        let dir = LabDir::new(name)?;
        ensure!(launch::is_up(&dir), "the lab {name:?} is not up: `cargo lab up` starts it");
        protocol::call::<()>(&dir, &Request::Started).await?;
        let client = cluster::connect(&dir.kubeconfig()).await?;
        Ok(Self { spec: Spec::read(&dir)?, dir, client, owner: None })
    }

    /// Ends the lab called `name`, and returns whether it was up.
    pub async fn down(name: &str) -> Result<bool> {
        tools::require_root()?;
        launch::stop(&LabDir::new(name)?).await
    }

    /// What `FENCEPOST_LAB` must say for `cargo lab` to reach this lab.
    pub fn name(&self) -> &str {
        &self.dir.name
    }

    /// The names of the nodes, spares aside.
    pub fn nodes(&self) -> Vec<String> {
        Node::first(self.spec.nodes).map(|node| node.to_string()).collect()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.kubeconfig()
    }

    /// The folder that every node has at `/var/lib/disk`.
    pub fn disk(&self) -> PathBuf {
        self.dir.disk()
    }

    /// The folder with the logs of the control plane, the nodes and their pods. It outlives the lab.
    pub fn logs(&self) -> PathBuf {
        self.dir.logs()
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        protocol::call(&self.dir, &request).await
    }
}

fn fresh_name() -> String {
    static STARTED: AtomicU32 = AtomicU32::new(0);
    format!("run-{}-{}", process::id(), STARTED.fetch_add(1, Ordering::Relaxed))
}

async fn build(options: &Options) -> Result<Spec> {
    let variant = Variant { release: options.release, fence_agents: options.fence_agents };
    let mut spec = Spec {
        nodes: options.nodes,
        spare_nodes: options.spare_nodes,
        zones: options.zones,
        csi: options.csi,
        ceph: options.ceph,
        stacked: options.stacked,
        kubernetes: options.kubernetes,
        strict_admission: options.strict_admission,
        kubelet_status_seconds: options.kubelet_status,
        power: options.power,
        images: Vec::new(),
        variant,
        chart: paths::chart(),
        chart_values: product::chart_values(options, variant),
        fencepost_cli: None,
    };
    if let Some(commit) = &options.from {
        let commit = Commit::find(commit).await?;
        let built = commit.build().await?;
        spec.images.push(image::pack(&built.binaries, variant, commit.label()).await?);
        spec.fencepost_cli = Some(built.binaries.join(CLI_BINARY));
        spec.chart_values.push(format!("image.tag={}", commit.label()));
        spec.chart = built.chart;
    } else if !options.bare {
        spec.fencepost_cli = Some(cargo::build(&image::BINARIES, options.release).await?.join(CLI_BINARY));
        spec.images.push(image::product(variant).await?);
    }
    spec.images.push(image::busybox().await?);
    Ok(spec)
}

async fn lab_binary() -> Result<PathBuf> {
    if env::args_os().next().is_some_and(|program| PathBuf::from(program).ends_with(LAB_BINARY)) {
        return Ok("/proc/self/exe".into());
    }
    Ok(cargo::build(&[LAB_BINARY], false).await?.join(LAB_BINARY))
}
