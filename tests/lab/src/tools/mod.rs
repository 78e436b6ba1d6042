//! Other people's programs, installed on first use.

mod ceph;
mod cross;
pub mod debian;
mod emulators;
mod pacemaker;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

pub use self::ceph::ceph;
pub(crate) use self::ceph::{ceph_libraries, with_ceph};
pub(crate) use self::cross::cross_compiler;
pub use self::emulators::{emulator, emulators_python, lint_emulators};
pub use self::pacemaker::pacemaker;
use crate::cluster::COMMAND_DEADLINE;
use crate::options::Kubernetes;
use crate::paths;
use crate::process::CommandExt;

pub(crate) const INSTALL_DEADLINE: Duration = Duration::from_secs(20 * 60);

/// `cargo lab check` sets it, so that a test which needs root fails there even when root runs it.
pub const NO_ROOT_VARIABLE: &str = "FENCEPOST_LAB_NO_ROOT";

const KUBERNETES: &str = "kubernetes-1.34";
const KUBERNETES_PACKAGES: [&str; 5] =
    ["kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd", "kubernetes-helm"];

const OLDEST_KUBERNETES: &str = "kubernetes-1.30";
const HAPROXY: &str = "haproxy";

/// Unpacked, not installed: the package would start containerd on the host.
const RUNTIME: &str = "container-runtime";
const RUNTIME_PACKAGES: [&str; 4] = ["containerd", "runc", "containernetworking-plugins", "busybox-static"];

const HOST_PACKAGES: [&str; 6] =
    ["iproute2", "nftables", "iptables", "conntrack", "libseccomp2", "ca-certificates"];

/// Installs everything that a lab runs.
pub async fn set_up() -> Result<()> {
    require_root()?;
    debian::install(&HOST_PACKAGES).await?;
    provide(RUNTIME, async |folder| debian::unpack(&RUNTIME_PACKAGES, folder).await).await?;
    kubernetes().await.map(drop)
}

/// The folder that holds `kubectl`, `helm`, `etcd` and Kubernetes' servers.
pub async fn kubernetes() -> Result<PathBuf> {
    conda(KUBERNETES, &KUBERNETES_PACKAGES).await
}

/// Installs the servers, the kubelet and kube-proxy of the oldest Kubernetes that the chart allows.
pub async fn oldest_kubernetes() -> Result<()> {
    conda(OLDEST_KUBERNETES, &["kubernetes-server=1.30", "kubernetes-node=1.30"]).await.map(drop)
}

/// Installs a stacked lab's load balancer.
pub async fn haproxy() -> Result<()> {
    debian::install(&["liblua5.3-0", "libopentracing-c-wrapper0", "libpcre2-8-0", "libsystemd0"]).await?;
    unpacked(HAPROXY, "haproxy", "").await.map(drop)
}

/// The program that runs another architecture's programs. It is only unpacked, so the kernel is told nothing of it.
pub(crate) async fn qemu_user(cpu: &str) -> Result<PathBuf> {
    unpacked("qemu-user", "qemu-user-static", &format!("usr/bin/qemu-{cpu}-static")).await
}

/// Runs `helm` with no cluster, and returns its standard output. A failure carries all it printed.
pub async fn helm(arguments: &[&str]) -> Result<String> {
    Command::new(kubernetes().await?.join("helm")).args(arguments).run(COMMAND_DEADLINE).await
}

/// The program `cargo-deny`.
pub async fn cargo_deny() -> Result<PathBuf> {
    Ok(conda("cargo-deny-0.19", &["cargo-deny=0.19"]).await?.join("cargo-deny"))
}

/// Puts `jq` on the PATH, for the commands that `fencepost import` prints.
pub async fn jq() -> Result<()> {
    debian::install(&["jq"]).await
}

/// The program `promtool`.
pub async fn promtool() -> Result<PathBuf> {
    unpacked("prometheus", "prometheus", "usr/bin/promtool").await
}

/// The folder that holds `biome`, `tsc` and the Node.js that runs it.
pub async fn web_linters() -> Result<PathBuf> {
    conda("web-linters-1", &["biome=2.4", "typescript=5.9"]).await
}

/// The program `chromedriver`, with a Chromium for it to drive.
pub async fn chromedriver() -> Result<PathBuf> {
    debian::install(&["chromium", "chromium-driver"]).await?;
    Ok("/usr/bin/chromedriver".into())
}

/// LLVM's libFuzzer, as a static library.
pub async fn libfuzzer() -> Result<PathBuf> {
    unpacked("libfuzzer-19", "libfuzzer-19-dev", "usr/lib/llvm-19/lib/libFuzzer.a").await
}

/// One file of a Debian package. The package is only unpacked, because installing it could start a daemon.
async fn unpacked(name: &str, package: &str, file: &str) -> Result<PathBuf> {
    Ok(provide(name, async |folder| debian::unpack(&[package], folder).await).await?.join(file))
}

/// The `bin` folder of an environment with these packages of conda-forge.
async fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let environment = provide(name, async |folder| {
        if let Err(error) = Command::new("micromamba").arg("--version").output().await
            && error.kind() == ErrorKind::NotFound
        {
            bail!(
                "the lab gets {name} from conda-forge with micromamba, which is not on the PATH. It is \
                 one static binary: take it from the releases of mamba-org/micromamba-releases on GitHub, \
                 put it in /usr/local/bin, and run this again"
            );
        }
        // micromamba refuses a folder that it did not make.
        fs::remove_dir(folder)?;
        let mut create = Command::new("micromamba");
        create.args(["create", "--yes", "--channel", "conda-forge", "--prefix"]).arg(folder);
        create.args(packages).run_showing_output(INSTALL_DEADLINE).await
    });
    Ok(environment.await?.join("bin"))
}

/// The program `sushy-emulator`, OpenStack's Redfish emulator.
pub async fn sushy_emulator() -> Result<PathBuf> {
    debian::install(&["python3-venv"]).await?;
    let environment = provide("sushy-tools", async |folder| {
        Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(folder).run(INSTALL_DEADLINE).await?;
        let mut pip = Command::new(folder.join("bin/pip"));
        pip.args(["install", "sushy-tools"]).run_showing_output(INSTALL_DEADLINE).await
    });
    Ok(environment.await?.join("bin/sushy-emulator"))
}

/// The program `ipmi_sim`, OpenIPMI's BMC simulator.
pub async fn ipmi_sim() -> Result<PathBuf> {
    debian::install(&["libopenipmi0", "libpopt0"]).await?;
    unpacked("openipmi", "openipmi", "usr/bin/ipmi_sim").await
}

/// A folder of Debian's `fence_*` programs that run on the host.
pub async fn fence_agents() -> Result<PathBuf> {
    debian::install(&["python3-pexpect", "python3-pycurl", "python3-requests", "libfreeipmi17"]).await?;
    let root = provide("fence-agents", async |folder| {
        debian::unpack(&["fence-agents", "ipmitool"], folder).await?;
        for entry in fs::read_dir(folder.join("usr/sbin"))? {
            let agent = entry?.path();
            // Those that are not text are compiled, and name neither path.
            let Ok(mut script) = fs::read_to_string(&agent) else { continue };
            if agent.is_symlink() {
                continue;
            }
            for path in ["/usr/share/fence", "/usr/bin/ipmitool"] {
                script = script.replace(path, &format!("{}{path}", folder.display()));
            }
            fs::write(&agent, script)?;
        }
        Ok(())
    });
    Ok(root.await?.join("usr/sbin"))
}

/// The program `dnsmasq`.
pub async fn dnsmasq() -> Result<PathBuf> {
    debian::install(&["libdbus-1-3", "libhogweed6", "libidn2-0", "libnetfilter-conntrack3", "libnftables1"])
        .await?;
    unpacked("dnsmasq", "dnsmasq-base", "usr/sbin/dnsmasq").await
}

/// The program `serf`.
pub async fn serf() -> Result<PathBuf> {
    unpacked("serf", "serf", "usr/bin/serf").await
}

/// The program `corosync`.
pub async fn corosync() -> Result<PathBuf> {
    debian::install(&["libcorosync-common4", "libknet1", "libnozzle1", "libqb100", "libstatgrab10"]).await?;
    unpacked("corosync", "corosync", "usr/sbin/corosync").await
}

/// A virtual environment with Patroni, which also holds PostgreSQL's files under `postgresql`.
pub async fn patroni() -> Result<PathBuf> {
    // What PostgreSQL loads, but for LLVM: it is large, and only compiles queries.
    const LIBRARIES: [&str; 6] = ["libpq5", "libicu72", "libxml2", "libreadline8", "libsystemd0", "tzdata"];
    debian::install(&[&LIBRARIES[..], &["python3-venv"]].concat()).await?;
    provide("patroni-4.1", async |folder| {
        Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(folder).run(INSTALL_DEADLINE).await?;
        let mut pip = Command::new(folder.join("bin/pip"));
        // Patroni makes a call that urllib3 has said its next major release will refuse.
        pip.args(["install", "patroni[kubernetes,psycopg2-binary]==4.1.*", "urllib3<3"]);
        // Unpacked, not installed: the package would start a server on the host.
        let root = folder.join("postgresql");
        let postgresql = debian::unpack(&["postgresql-15", "postgresql-client-15"], &root);
        tokio::try_join!(pip.run_showing_output(INSTALL_DEADLINE), postgresql)?;
        Ok(fs::write(folder.join("passwd"), "postgres:x:999:999::/tmp:/bin/sh\n")?)
    })
    .await
}

pub fn require_root() -> Result<()> {
    refuse_in_check()?;
    ensure!(is_root(), "the lab must run as root: it installs packages and makes namespaces");
    Ok(())
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn refuse_in_check() -> Result<()> {
    ensure!(
        env::var_os(NO_ROOT_VARIABLE).is_none(),
        "this test needs root, so `cargo lab check` must leave it out: add it to NEEDS_ROOT in \
         tests/lab/src/commands/checks.rs"
    );
    Ok(())
}

pub(crate) fn kubernetes_program(name: &str) -> PathBuf {
    folder(KUBERNETES).join("bin").join(name)
}

pub(crate) fn runtime_file(path: &str) -> PathBuf {
    folder(RUNTIME).join(path)
}

/// The `PATH` of the lab's own processes.
pub(crate) fn search_path(kubernetes: Kubernetes) -> Result<OsString> {
    let oldest = (kubernetes == Kubernetes::Oldest).then(|| folder(OLDEST_KUBERNETES).join("bin"));
    let own = [
        folder(KUBERNETES).join("bin"),
        folder(HAPROXY).join("usr/sbin"),
        runtime_file("usr/bin"),
        runtime_file("usr/sbin"),
    ];
    let hosts = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
    Ok(env::join_paths(oldest.into_iter().chain(own).chain(hosts))?)
}

pub fn write_script(path: &Path, body: &str) -> Result<()> {
    fs::write(path, format!("#!/bin/sh\n{body}\n"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

/// The path as one word of a shell script.
pub fn quoted(path: &Path) -> Result<String> {
    Ok(shlex::try_quote(path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?)?.into())
}

/// Fills a folder of the cache, unless an earlier run finished doing so.
pub async fn provide(name: &str, fill: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = folder(name);
    let finished = folder.join(".finished");
    if finished.exists() {
        return Ok(folder);
    }
    let _lock = paths::lock(name).await?;
    if !finished.exists() {
        eprintln!("lab: installing {name} in {}", folder.display());
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        fill(&folder).await.with_context(|| format!("installing {name}"))?;
        fs::write(finished, "")?;
    }
    Ok(folder)
}

fn folder(name: &str) -> PathBuf {
    paths::cache().join("tools").join(name)
}
