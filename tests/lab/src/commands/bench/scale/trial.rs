//! One cluster's run: at rest, through a restart, and through the loss of a node and of a zone.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Host, Lab, Options, Transport, channel_over, eventually};
use fencepost_proto::names::STATUS_PORT;
use fencepost_proto::v1::ListNodesRequest;
use fencepost_proto::v1::status_client::StatusClient;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tonic::transport::Endpoint;

use super::fleet::{BMC_PORT, Fleet};
use super::node::{Numbered, REAL, range_of};
use super::row::{Row, Zone};
use super::verdicts::Verdicts;
use crate::commands::bench::progress::Progress;
use crate::commands::bench::usage::{Meter, Process, api_writes};
use crate::commands::bench::{DEADLINE, apply, seconds};

pub const STEPS: usize = 6;

/// For the connections of the devices' first checks to close.
const SETTLE: Duration = Duration::from_secs(15);
const REST: Duration = Duration::from_secs(30);
/// The policy's default.
const FENCES_AN_HOUR: usize = 10;
/// How long a used-up budget must hold, while Kubernetes gives up on further nodes.
const HOLD: Duration = Duration::from_secs(20);

pub async fn run(nodes: u16, transport: Transport, binaries: &Path, progress: &Progress) -> Result<Row> {
    let mut row = Row { nodes, transport: transport.chart_value(), ..Row::default() };
    let step = |done: String| progress.step(format!("{nodes} nodes: {done}"));
    let lab = Lab::start(Options { nodes: 0, spare_nodes: 1, bare: true, ..Options::default() }).await?;
    install(&lab, transport).await?;
    let mut fleet = Fleet::start(&lab, &binaries.join("load"), nodes, transport).await?;
    let real = fleet.add((0..nodes).map(Numbered)).await?;
    step("created".into());

    let program = binaries.join("fencepost-aggregator");
    let start = async || {
        let child = lab.start_aggregator(&program, 0, transport).await?;
        anyhow::Ok((Process(child.id().context("the aggregator has ended")?), child))
    };
    let is_ready = |verdicts: &Verdicts| verdicts.leads && verdicts.healthy == usize::from(nodes);
    let mut verdicts = Verdicts::of(&lab.logs().join("aggregator-0.log"))?;
    lab.run_agent_at_boot(&binaries.join("fencepost-agent"), &real, transport).await?;
    lab.power_on(REAL).await?;
    let (aggregator, mut child) = start().await?;
    row.cold_s = seconds(verdicts.until("every node to be Healthy", is_ready).await?);
    device_is_verified(&lab).await?;
    step(format!("Healthy after {} s, and their BMCs are checked", row.cold_s));

    let agent = Process::with(&format!("--pod-uid={}", real.pod_uid))?;
    rest(&lab, [aggregator, agent, fleet.process()?], &mut row).await?;
    step(format!("at rest: {} MiB, {} of a core", row.aggregator_mib, row.aggregator_cores));

    child.kill().await?;
    verdicts.forget()?;
    let (aggregator, _child) = start().await?;
    row.ready_s = seconds(verdicts.until("every node to be Healthy again", is_ready).await?);
    step(format!("ready {} s after a restart", row.ready_s));

    // A replica counts no silence from before its start, and trusts no Lease that it has not seen renewed.
    sleep(SETTLE).await;
    verdicts.read()?;
    row.log_lines = verdicts.lines;
    row.events = lab.events("default", "reportingComponent=fencepost.dev/aggregator").await?.len();
    let victim = Numbered(2);
    verdicts.lost.insert(victim.name());
    fleet.cut(&victim.address()?.to_string(), &[victim]).await?;
    row.detect_s = tokio::select! {
        detected = verdicts.until("the node to be Down", |it| it.down.len() == 1) => seconds(detected?),
        Err(error) = keep_forecasting(&lab, &mut row.forecast_s) => return Err(error),
    };
    timeout(DEADLINE, fleet.next_fenced()).await.context("the node was not fenced")??;
    step(format!("one is Down after {} s", row.detect_s));

    row.zone = lose_zone(&lab, &mut fleet, &mut verdicts, nodes, aggregator).await?;
    verdicts.read()?;
    // Each of the two processes has led once.
    (row.false_verdicts, row.lost_leases) = (verdicts.wrong, verdicts.terms - 2);
    row.aggregator_mib = row.aggregator_mib.max(aggregator.peak_mib()?);
    row.agent_mib = agent.peak_mib()?;
    if transport == Transport::ConfigMap {
        fleet.add([Numbered(nodes)].into_iter()).await?;
        row.refusal = Some(refusal(&lab).await?);
    }
    step("lost a zone".into());
    Ok(row)
}

/// On Balanced, with the default budget and one device for every node's BMC.
async fn install(lab: &Lab, transport: Transport) -> Result<()> {
    lab.install_without_pods(&[&format!("transport={}", transport.chart_value())]).await?;
    lab.add_secret("bmc", json!({"username": "lab", "password": "unchecked"})).await?;
    let address =
        format!("https://{}:{BMC_PORT}/redfish/v1/Systems/${{nodeName}}", Host::ControlPlane.ipv4());
    let redfish = json!({"address": address, "credentialsSecret": "bmc", "insecureSkipVerify": true});
    apply(lab, "FenceDevice", json!({"nodeSelector": {}, "redfish": redfish})).await?;
    apply(lab, "NodePolicy", json!({"mode": "Enforce"})).await
}

async fn device_is_verified(lab: &Lab) -> Result<()> {
    eventually("the device to be Verified", DEADLINE, || async {
        // Its status lists every node, and is expensive to read.
        sleep(Duration::from_secs(3)).await;
        lab.check_verified("bench").await
    })
    .await
}

async fn rest(lab: &Lab, processes @ [aggregator, ..]: [Process; 3], row: &mut Row) -> Result<()> {
    sleep(SETTLE).await;
    let writes = api_writes(lab).await?;
    let [aggregators, agents, loads] = processes.map(Meter::on);
    sleep(REST).await;
    (row.aggregator_cores, row.agent_cores) = (aggregators?.cores()?, agents?.cores()?);
    row.load_cores = loads?.cores()?;
    row.api_writes_s = ((api_writes(lab).await? - writes) / REST.as_secs_f64() * 100.0).round() / 100.0;
    row.aggregator_mib = aggregator.peak_mib()?;
    Ok(())
}

async fn keep_forecasting(lab: &Lab, slowest: &mut f64) -> Result<Infallible> {
    let connection = lab.connect("control-plane", (Ipv4Addr::LOCALHOST, STATUS_PORT).into()).await?;
    let channel = channel_over(connection, Endpoint::from_static("http://localhost")).await?;
    let mut status = StatusClient::new(channel).max_decoding_message_size(usize::MAX);
    loop {
        let asked = Instant::now();
        status.examine_nodes(ListNodesRequest::default()).await?;
        *slowest = slowest.max(seconds(asked.elapsed()));
    }
}

async fn lose_zone(
    lab: &Lab,
    fleet: &mut Fleet<'_>,
    verdicts: &mut Verdicts,
    nodes: u16,
    aggregator: Process,
) -> Result<Zone> {
    let lost: Vec<_> = (0..nodes).map(Numbered).filter(|node| node.zone() == 1).collect();
    let mut zone = Zone { lost: lost.len(), allowed: FENCES_AN_HOUR - 1, ..Zone::default() };
    verdicts.lost.extend(lost.iter().map(|node| node.name()));
    let meter = Meter::on(aggregator)?;
    fleet.cut(&range_of(1), &lost).await?;

    let fences = async {
        loop {
            let expected = zone.fenced < zone.allowed.min(lost.len());
            let Ok(node) = timeout(if expected { DEADLINE } else { HOLD }, fleet.next_fenced()).await else {
                ensure!(!expected, "only {} of the zone's nodes were fenced", zone.fenced);
                return Ok(());
            };
            let is_ready = lab.condition(&node?, "Ready").await? == "True";
            zone.fenced += 1;
            zone.fenced_early += usize::from(is_ready);
        }
    };
    let all_down = verdicts.until("the zone to be Down", |it| it.down.len() > lost.len());
    let (detected, ()) = tokio::try_join!(all_down, fences)?;
    Ok(Zone { detect_s: seconds(detected), aggregator_cores: meter.cores()?, ..zone })
}

async fn refusal(lab: &Lab) -> Result<String> {
    eventually("the refusal", DEADLINE, || async {
        let mut events = lab.events("default", "reason=TooManyNodes").await?;
        events.pop().and_then(|event| event.message).context("no Event has it")
    })
    .await
}
