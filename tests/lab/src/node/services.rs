//! How a node runs containerd, the kubelet and its other programs without cgroups of its own.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use serde_json::json;

use crate::control_plane::Programs;
use crate::csi::Driver;
use crate::image::BUSYBOX;
use crate::options::Kubernetes;
use crate::paths::LabDir;
use crate::process::flag;
use crate::protocol::{Service, Spec};
use crate::supervisor::UNUSED_CONTAINERD_PLUGINS;
use crate::tools;
use crate::topology::{Host, Node};

pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";

pub fn containerd(node: Node) -> Result<Command> {
    // In this mode runc goes on when it cannot make cgroups. It makes no user namespace.
    tools::write_script(Path::new("/run/runc-without-cgroups"), r#"exec runc --rootless=true "$@""#)?;

    let pod_network = json!({
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [{
            "type": "bridge",
            "bridge": "pods",
            "isDefaultGateway": true,
            "hairpinMode": true,
            "ipam": {"type": "host-local", "subnet": node.pod_range(), "dataDir": "/run/pod-addresses"},
        }],
    });
    fs::create_dir("/run/cni")?;
    fs::write("/run/cni/pods.conflist", pod_network.to_string())?;

    let cni_plugins = tools::runtime_file("usr/lib/cni");
    let config = format!(
        r#"
        version = 2
        disabled_plugins = {UNUSED_CONTAINERD_PLUGINS:?}

        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{BUSYBOX}"
        disable_apparmor = true
        disable_cgroup = true
        restrict_oom_score_adj = true
        stats_collect_period = 3600
        cni.bin_dir = {cni_plugins:?}
        cni.conf_dir = "/run/cni"

        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options.BinaryName = "/run/runc-without-cgroups"
        "#
    );
    fs::write("/run/containerd.toml", config)?;
    service("containerd", ["--config=/run/containerd.toml".into(), "--log-level=warn".into()])
}

/// Lease and status timings are Kubernetes' defaults, unless the lab's options say otherwise: they are part of what is tested.
pub fn kubelet(dir: &LabDir, node: Node, spec: &Spec) -> Result<Command> {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "tlsCertFile": dir.pki("kubelet.crt"),
        "tlsPrivateKeyFile": dir.pki("kubelet.key"),
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "nodeStatusUpdateFrequency": format!("{}s", spec.kubelet_status_seconds),
        // The default, unless the setting above is given.
        "nodeStatusReportFrequency": "5m",
        // There is no DNS. A lookup is refused at once, and pods draw no warning.
        "clusterDNS": ["127.0.0.1"],
        "resolvConf": "",
        // The host's memory, disk and cgroups are not this node's to manage.
        "featureGates": {"KubeletInUserNamespace": true},
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "failSwapOn": false,
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        "makeIPTablesUtilChains": false,
        "oomScoreAdj": 0,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    });
    fs::write("/run/kubelet.json", config.to_string())?;
    let host = Host::Node(node);
    service(
        "kubelet",
        [
            "--config=/run/kubelet.json".into(),
            flag("kubeconfig", dir.pki(&format!("{node}.kubeconfig"))),
            format!("--node-ip={},{}", host.ipv4(), host.ipv6()),
            format!("--node-labels=topology.kubernetes.io/zone={}", node.zone(spec.zones)),
            "--housekeeping-interval=1m".into(),
        ],
    )
}

pub fn kube_proxy(dir: &LabDir, spec: &Spec, is_stacked: bool) -> Result<Command> {
    let settings = [
        "--proxy-mode=nftables",
        "--oom-score-adj=0",
        // Zero leaves a setting alone: the connection-tracking table is the host's.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    ];
    let kubeconfig = flag("kubeconfig", dir.admin_kubeconfig(is_stacked));
    let gate =
        (spec.kubernetes == Kubernetes::Oldest).then(|| "--feature-gates=NFTablesProxyMode=true".into());
    service("kube-proxy", settings.map(String::from).into_iter().chain([kubeconfig]).chain(gate))
}

pub fn control_plane(dir: &LabDir, node: Node, spec: &Spec) -> Result<Vec<Command>> {
    let programs = Programs { dir, spec, host: Host::Node(node) };
    Service::CONTROL_PLANE.into_iter().map(|it| service(it.program(), programs.arguments(it))).collect()
}

pub fn csi(dir: &LabDir, node: Node, driver: Driver) -> Command {
    let mut plugin = Command::new("/proc/self/exe");
    plugin.args(["csi", &dir.name, &node.to_string(), driver.name()]).stdin(Stdio::null());
    plugin
}

pub fn scripts(folder: &Path) -> Result<Vec<Command>> {
    fs::read_dir(folder)?.map(|entry| service(entry?.path(), [])).collect()
}

fn service(program: impl AsRef<Path>, arguments: impl IntoIterator<Item = String>) -> Result<Command> {
    let program = program.as_ref();
    let name = program.file_name().unwrap_or_default().display();
    let log = File::options().create(true).append(true).open(format!("/var/log/{name}.log"))?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    Ok(command)
}
