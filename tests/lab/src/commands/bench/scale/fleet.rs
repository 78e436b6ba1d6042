//! The load process, and the routes that give its nodes their addresses.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Enrolment, Lab, Transport};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout};

use super::node::{Numbered, REAL, ZONES, range_of};
use crate::commands::bench::usage::Process;

pub const BMC_PORT: u16 = 8443;
/// Kubelets renew every ten seconds, but an API server that shares two cores takes no more than this in a second.
const MOST_RENEWALS: u16 = 200;
const ENROLLED_AT_ONCE: usize = 8;

pub struct Fleet<'a> {
    lab: &'a Lab,
    transport: Transport,
    commands: ChildStdin,
    switched_off: Lines<BufReader<ChildStdout>>,
    process: Child,
    _tokens: TempDir,
}

impl<'a> Fleet<'a> {
    pub async fn start(lab: &'a Lab, binary: &Path, nodes: u16, transport: Transport) -> Result<Self> {
        for zone in 0..ZONES {
            route(lab, &format!("local {} dev lo", range_of(zone))).await?;
        }
        let tokens = tempfile::tempdir()?;
        let mut command = lab.beside_control_plane(binary).await?;
        command
            .args(["--transport", transport.chart_value(), "--real-node", REAL, "--folder"])
            .arg(tokens.path());
        command.arg(format!("--bmc-port={BMC_PORT}"));
        command.arg(format!("--renew-every-s={}", (nodes / MOST_RENEWALS).max(10)));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (commands, output) =
            process.stdin.take().zip(process.stdout.take()).context("it has no pipes")?;
        let switched_off = BufReader::new(output).lines();
        Ok(Self { lab, transport, commands, switched_off, process, _tokens: tokens })
    }

    pub fn process(&self) -> Result<Process> {
        self.process.id().map(Process).context("the load process has ended")
    }

    /// Returns the first node's enrolment.
    pub async fn add(&mut self, nodes: impl Iterator<Item = Numbered>) -> Result<Enrolment> {
        let (lab, transport) = (self.lab, self.transport);
        let enrol = async |node: Numbered| anyhow::Ok((node, lab.enrol(&node.object()?, transport).await?));
        let (mut enrolled, mut first) = (stream::iter(nodes).map(enrol).buffered(ENROLLED_AT_ONCE), None);
        while let Some((node, enrolment)) = enrolled.try_next().await? {
            let mut details = json!(enrolment);
            (details["address"], details["system_uuid"]) =
                (json!(node.address()?), node.system_uuid().into());
            self.send(json!({"add": details})).await?;
            first.get_or_insert(enrolment);
        }
        first.context("there was no node to add")
    }

    /// Cuts off these nodes, whose addresses are in `range`.
    pub async fn cut(&mut self, range: &str, nodes: &[Numbered]) -> Result<()> {
        route(self.lab, &format!("blackhole {range}")).await?;
        for node in nodes {
            self.send(json!({"cut": node.name()})).await?;
        }
        Ok(())
    }

    /// The next node whose BMC is told to switch it off.
    pub async fn next_fenced(&mut self) -> Result<String> {
        self.switched_off.next_line().await?.context("the load process has ended")
    }

    async fn send(&mut self, send: Value) -> Result<()> {
        self.commands.write_all(format!("{send}\n").as_bytes()).await.context("the load process has ended")
    }
}

async fn route(lab: &Lab, words: &str) -> Result<()> {
    let mut ip = lab.command_on("control-plane", "ip").await?;
    ip.args(["route", "replace"]).args(words.split(' ')).args(["table", "local"]);
    ensure!(ip.status().await?.success(), "cannot add the route {words}");
    Ok(())
}
