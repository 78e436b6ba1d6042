//! One boot of a node: the `init` of its PID namespace, which keeps the node's services running.

mod mounts;
mod services;

use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, WaitOptions};

use crate::namespace;
use crate::paths::LabDir;
use crate::protocol::Spec;
use crate::topology::Node;

/// The commands that `init` reads from its standard input.
pub(crate) const START_KUBELET: &str = "start kubelet";
pub(crate) const STOP_KUBELET: &str = "stop kubelet";

const RESTART_DELAY: Duration = Duration::from_secs(1);

pub fn boot(lab: &str, node: Node, system_uuid: &str) -> Result<()> {
    let dir = LabDir::new(lab)?;
    namespace::isolate()?;
    rustix::system::sethostname(node.to_string().as_bytes())?;
    mounts::prepare(&dir, node, system_uuid)?;
    let scripts = dir.boot_scripts(node);
    if scripts.exists() { run_scripts(&scripts) } else { run_kubernetes(&dir, node) }
}

fn run_scripts(folder: &Path) -> Result<()> {
    let mut scripts: Vec<_> = services::scripts(folder)?.into_iter().map(Service::new).collect();
    loop {
        reap(&mut scripts.iter_mut().collect::<Vec<_>>());
        scripts.iter_mut().try_for_each(Service::keep_running)?;
        thread::sleep(RESTART_DELAY);
    }
}

fn run_kubernetes(dir: &LabDir, node: Node) -> Result<()> {
    let mut containerd = Service::new(services::containerd(node)?);
    let mut kube_proxy = Service::new(services::kube_proxy(dir)?);
    let spec = Spec::read(dir)?;
    let mut kubelet = Service::new(services::kubelet(dir, node, &spec)?);
    let mut csi = Service::new(services::csi(node)?);
    let mut kubelet_wanted = true;
    let commands = read_commands();
    loop {
        reap(&mut [&mut containerd, &mut kube_proxy, &mut kubelet, &mut csi]);
        containerd.keep_running()?;
        kube_proxy.keep_running()?;
        if spec.csi {
            csi.keep_running()?;
        }
        // A kubelet that finds no runtime exits.
        let runtime_listens = Path::new(services::CONTAINERD_SOCKET).exists();
        if kubelet_wanted && runtime_listens {
            kubelet.keep_running()?;
        }
        match commands.recv_timeout(Duration::from_millis(if runtime_listens { 250 } else { 20 })).as_deref()
        {
            Ok(START_KUBELET) => kubelet_wanted = true,
            Ok(STOP_KUBELET) => {
                kubelet_wanted = false;
                kubelet.kill()?;
            }
            Ok(other) => bail!("unknown command {other:?}"),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

/// Orphans come here too, such as containerd's shims.
fn reap(services: &mut [&mut Service]) {
    while let Ok(Some((pid, _))) = rustix::process::wait(WaitOptions::NOHANG) {
        for service in &mut *services {
            service.pid.take_if(|own| *own == pid);
        }
    }
}

fn read_commands() -> Receiver<String> {
    let (sender, commands) = mpsc::channel();
    thread::spawn(move || io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    commands
}

struct Service {
    command: Command,
    pid: Option<Pid>,
    started: Option<Instant>,
}

impl Service {
    fn new(command: Command) -> Self {
        Self { command, pid: None, started: None }
    }

    fn keep_running(&mut self) -> Result<()> {
        if self.pid.is_none() && self.started.is_none_or(|started| started.elapsed() >= RESTART_DELAY) {
            let child = self.command.spawn().with_context(|| format!("starting {:?}", self.command))?;
            self.pid = Some(Pid::from_child(&child));
            self.started = Some(Instant::now());
        }
        Ok(())
    }

    fn kill(&self) -> Result<()> {
        Ok(self.pid.map_or(Ok(()), |pid| rustix::process::kill_process(pid, Signal::KILL))?)
    }
}
