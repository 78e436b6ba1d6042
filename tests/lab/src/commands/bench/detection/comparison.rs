//! A lab in which several tools run side by side, so that each fault hits them all at the same moment.

use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fencepost_lab::{Lab, Node, Options};
use futures::FutureExt;
use futures::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::detector::Detector;
use super::faults::Fault;
use super::membership::{Membership, Verdict};
use super::row::Row;
use super::{Arguments, corosync, fencepost, serf, traffic};
use crate::commands::bench::progress::Progress;

/// The precision of every time.
const READ_EVERY: Duration = Duration::from_millis(20);
/// Time for a verdict that was on its way when the fault ended.
const SETTLE: Duration = Duration::from_secs(3);

/// For a tool to reach a verdict, or to have every node again. Corosync with 16 nodes sometimes never does.
const PATIENCE: Duration = Duration::from_secs(90);

/// One of fencepost's profiles, and the peers that are nearest to it.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Pace {
    /// Every tool's defaults, and Corosync tuned to Balanced
    Default,
    /// Fast, Corosync tuned to it, and the fastest that Serf can be made
    Fast,
}

pub struct Comparison {
    // Declared first, so that they are dropped before the lab.
    _replicas: Vec<tokio::process::Child>,
    lab: Lab,
    nodes: Vec<String>,
    detectors: Detectors,
}

impl Comparison {
    pub async fn start(size: u8, pace: Pace, binaries: &Path) -> Result<Self> {
        let lab =
            Lab::start(Options { nodes: 0, spare_nodes: size, bare: true, ..Options::default() }).await?;
        let nodes: Vec<_> = Node::first(size).map(|node| node.to_string()).collect();
        let (profile, down_after, serf_profile) = match pace {
            Pace::Default => ("Balanced", Duration::from_secs(10), "lan"),
            Pace::Fast => ("Fast", Duration::from_millis(2500), "local"),
        };
        let (ours, _replicas) = fencepost::start(&lab, &nodes, profile, binaries).await?;
        let mut all = vec![ours, serf::start(&lab, &nodes, serf_profile).await?];
        if let Pace::Default = pace {
            all.push(corosync::start(&lab, &nodes, None).await?);
        }
        all.push(corosync::start(&lab, &nodes, Some(down_after)).await?);
        try_join_all(nodes.iter().map(|node| lab.power_on(node))).await?;

        let mut detectors = Detectors(all);
        detectors.until("to start", Membership::is_settled).await?;
        Ok(Self { _replicas, lab, nodes, detectors })
    }

    /// One row for each tool. The time at rest, each power loss and each fault are a step of `progress`.
    pub async fn measure(mut self, arguments: &Arguments, progress: &Progress) -> Result<Vec<Row>> {
        let Self { lab, nodes, detectors, .. } = &mut self;
        let rows = tokio::select! {
            rows = detectors.run(lab, nodes, arguments, progress) => rows,
            Err(error) = fencepost::keep_ready(lab, nodes) => Err(error),
        };
        // Ending a lab blocks, and the faults in the other labs must stay on time.
        tokio::task::spawn_blocking(move || drop(self)).await?;
        rows
    }
}

struct Detectors(Vec<Detector>);

impl Detectors {
    async fn run(
        &mut self,
        lab: &Lab,
        nodes: &[String],
        arguments: &Arguments,
        progress: &Progress,
    ) -> Result<Vec<Row>> {
        let length = Duration::from_secs(arguments.seconds);
        let mut times = vec![Vec::new(); self.0.len()];
        let mut alarms = vec![Vec::new(); self.0.len()];
        // All verdicts since the last call are false alarms, but for that on the node that was `dead`.
        let mut score = |detectors: &mut Self, cause: &'static str, dead: Option<(&String, Instant)>| {
            for (place, detector) in detectors.0.iter_mut().enumerate() {
                for Verdict { node, at, line } in detector.membership.take_verdicts() {
                    match dead {
                        Some((dead, since)) if *dead == node => times[place].push(at - since),
                        _ => {
                            let (name, size) = (detector.name(), nodes.len());
                            progress.note(format!("{name}, {size} nodes, {cause}: {node} is out: {line}"));
                            alarms[place].push(cause);
                        }
                    }
                }
            }
            progress.step(format!("{} nodes, {cause}", nodes.len()));
        };

        // What they said while the labs were starting does not count.
        self.settle().await?;
        self.0.iter_mut().for_each(|detector| drop(detector.membership.take_verdicts()));
        let ports: Vec<_> = self.0.iter().map(|detector| detector.port).collect();
        let bytes = self.during(traffic::measure(lab, &ports, length / 2)).await?;
        score(self, "other", None);

        for victim in nodes.iter().cycle().take(arguments.runs.into()) {
            // No tool's timers may be in step with the fault.
            self.pause(Duration::from_millis(fastrand::u64(..1000))).await?;
            let cut = Instant::now();
            self.during(lab.power_off(victim)).await?;
            self.until(&format!("to lose {victim}"), |membership| membership.is_out(victim)).await?;
            self.during(lab.power_on(victim)).await?;
            self.settle().await?;
            score(self, "other", Some((victim, cut)));
        }
        for fault in Fault::ALL {
            self.during(fault.inject(lab, length)).await?;
            self.settle().await?;
            score(self, fault.name(), None);
        }

        let results = self.0.iter().zip(times).zip(alarms).zip(bytes);
        Ok(results
            .map(|(((it, times), alarms), bytes)| Row::new(it, nodes.len(), times, &alarms, bytes))
            .collect())
    }

    async fn settle(&mut self) -> Result<()> {
        self.until("to have every node", Membership::is_settled).await?;
        self.pause(SETTLE).await?;
        self.until("to have every node", Membership::is_settled).await
    }

    async fn until(&mut self, what: &str, holds: impl Fn(&Membership) -> bool) -> Result<()> {
        let started = Instant::now();
        while let Some(late) = self.0.iter_mut().find(|it| !it.is_stuck && !holds(&it.membership)) {
            if started.elapsed() > PATIENCE {
                ensure!(late.tool != "fencepost", "waited {PATIENCE:?} for {} {what}", late.name());
                late.is_stuck = true;
            }
            self.pause(READ_EVERY).await?;
        }
        Ok(())
    }

    async fn pause(&mut self, length: Duration) -> Result<()> {
        self.during(sleep(length).map(Ok)).await
    }

    /// Reads every log for as long as `work` takes.
    async fn during<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            self.0.iter_mut().try_for_each(|detector| detector.membership.read_logs())?;
            if let Ok(outcome) = timeout(READ_EVERY, &mut work).await {
                return outcome;
            }
        }
    }
}
