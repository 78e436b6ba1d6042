//! One process of the shipped aggregator, in a tokio runtime of its own whose time is paused.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use fencepost_aggregator::drivers::Drivers;
use fencepost_aggregator::{Aggregator, Config, Session};
use fencepost_core::time::{Mono, Now};
use fencepost_core::timing::Transport;
use fencepost_proto::abridged::LastWhole;
use fencepost_proto::v1;
use fencepost_sim::apiserver::{self, Body, Call, Refusal};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::runtime::{Builder, RngSeed, Runtime};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::driver::{DeviceCall, Driver};
use crate::runtime::Pid;
use crate::world::Host;

/// Everything that leaves the process.
pub enum Output {
    Api(Call, oneshot::Sender<Result<Body, Refusal>>),
    Device(DeviceCall),
    Directive(Host, Pid, v1::Directive),
}

/// Each output comes with the time at which it left.
#[derive(Clone, Default)]
pub struct Outbox(Arc<Mutex<Vec<(Instant, Output)>>>);

impl Outbox {
    pub fn send(&self, output: Output) {
        self.0.lock().push((Instant::now(), output));
    }
}

/// The host's clocks, which move with the runtime's.
struct Clock {
    started: Instant,
    at_start: Now,
}

impl fencepost_aggregator::clock::Clock for Clock {
    fn mono(&self) -> Mono {
        self.at_start.mono + self.started.elapsed()
    }

    fn wall(&self) -> Timestamp {
        self.at_start.wall + self.started.elapsed()
    }
}

pub struct Process {
    pub state: Arc<fencepost_aggregator::Replica>,
    /// How far it has run, by its own clock.
    pub uptime: Duration,
    pub sigterm: Option<oneshot::Sender<()>>,
    runtime: Runtime,
    started: Instant,
    main: JoinHandle<Result<(), String>>,
    outbox: Outbox,
    /// For each host, the agent's process and its stream.
    streams: BTreeMap<Host, (Pid, mpsc::UnboundedSender<v1::Report>)>,
}

impl Process {
    pub fn start(name: &str, transport: Transport, at_start: Now, seed: u64) -> Self {
        let seed = RngSeed::from_bytes(&seed.to_le_bytes());
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).rng_seed(seed).build();
        let runtime = runtime.expect("it opens no file");
        let (context, outbox) = (runtime.enter(), Outbox::default());
        let started = Instant::now();

        let config = Config { transport, ..Config::parse_from(["aggregator", "--pod-name", name]) };
        let to_api = outbox.clone();
        let client = apiserver::client(move |call, answer| to_api.send(Output::Api(call, answer)));
        let drivers = Drivers::none().with::<Driver>(outbox.clone());
        let aggregator = Aggregator::start(config, client, Arc::new(Clock { started, at_start }), drivers);

        let (state, (sigterm, stop)) = (aggregator.replica.clone(), oneshot::channel());
        let main =
            tokio::spawn(async { aggregator.run_until(stop).await.map_err(|error| format!("{error:#}")) });
        drop(context);
        let (uptime, streams) = (Duration::ZERO, BTreeMap::new());
        Self { state, uptime, sigterm: Some(sigterm), runtime, started, main, outbox, streams }
    }

    /// Skips to `from`, as a process that was paused does, and runs to `until`. Returns what it sent, and when.
    pub fn run(&mut self, from: Duration, until: Duration) -> Vec<(Duration, Output)> {
        let (skipped, started) = (from.saturating_sub(self.uptime), self.started);
        self.runtime.block_on(async {
            if !skipped.is_zero() {
                tokio::time::advance(skipped).await;
            }
            tokio::time::sleep_until(started + until).await;
        });
        self.uptime = until;
        let sent = std::mem::take(&mut *self.outbox.0.lock());
        sent.into_iter().map(|(at, output)| (at - started, output)).collect()
    }

    /// Asks what `fencepost explain` asks.
    pub fn examine(&self, node: String) -> oneshot::Receiver<v1::Examination> {
        let (state, (answer, answered)) = (self.state.clone(), oneshot::channel());
        self.runtime.spawn(async move {
            let list = fencepost_aggregator::examine::one(&state, &node).await;
            if let Some(examination) = list.and_then(|mut list| list.nodes.pop()) {
                let _ = answer.send(examination);
            }
        });
        answered
    }

    /// How it ended, if it has.
    pub fn exit(&mut self) -> Option<Result<(), String>> {
        let exit = self.main.is_finished().then(|| self.runtime.block_on(&mut self.main))?;
        Some(exit.unwrap_or_else(|panic| Err(panic.to_string())))
    }

    /// The open stream of this process of the host's agent.
    pub fn stream(&self, host: Host, agent: Pid) -> Option<&mpsc::UnboundedSender<v1::Report>> {
        self.streams.get(&host).filter(|(pid, it)| *pid == agent && !it.is_closed()).map(|(_, stream)| stream)
    }

    pub fn open_stream(&mut self, host: Host, pid: Pid, agent: fencepost_aggregator::Agent) {
        let (session, mut directives) = Session::new(self.state.clone(), agent);
        let ((stream, reports), outbox) = (mpsc::unbounded_channel(), self.outbox.clone());
        let mut last_whole = LastWhole::default();
        let reports = UnboundedReceiverStream::new(reports).map(move |report| last_whole.abridge(report));
        self.runtime.spawn(session.run(
            reports.map(Ok),
            std::future::pending(),
            Duration::from_secs(30 * 60),
        ));
        self.runtime.spawn(async move {
            while let Some(Ok(directive)) = directives.next().await {
                outbox.send(Output::Directive(host, pid, directive));
            }
        });
        self.streams.insert(host, (pid, stream));
    }
}
