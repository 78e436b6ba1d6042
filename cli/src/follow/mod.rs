//! Following an incident until a request has had its effect, or plainly will not.

mod judge;

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use fencepost_proto::core::incident::Entry;
use fencepost_proto::core::time::Spoken;
use fencepost_proto::crd::NodeIncident;
use kube::ResourceExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep};

pub use self::judge::Asked;
use self::judge::{Progress, progress};
use crate::cluster::{Cluster, has_code};
use crate::output::{ClosedPipe, Format};
use crate::progress::Spinner;
use crate::{arguments, incidents, text};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A request often lifts a block, and a failed method is retried, so a block must last before it is believed.
const BLOCKED_FOR: Duration = Duration::from_secs(10);
/// A drill is called off when it is given up on, so a second level of devices gets its turn first.
const DRILL_BLOCKED_FOR: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Follow {
    /// Return once the request is stored
    #[arg(long)]
    no_wait: bool,
    /// How long to wait. The request stands afterwards
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = arguments::duration)]
    timeout: Duration,
}

impl Follow {
    pub async fn run(
        &self,
        cluster: &Cluster,
        format: Format,
        mut incident: NodeIncident,
        asked: Asked,
    ) -> Result<()> {
        let stands = match asked {
            Asked::Abort => "the request stands".to_owned(),
            _ => format!("the request stands until `fencepost abort {}`", incident.spec.node_name),
        };
        let outcome = if self.no_wait {
            Ok(format!("The request is stored in the incident {}.", incident.name_any()))
        } else {
            let outcome =
                Follower::new(cluster, format, asked, self.timeout)?.until_settled(&mut incident).await;
            outcome.map_err(|error| {
                if error.is::<Unsettled>() { Unsettled::followed_by(error, &stands) } else { error }
            })
        };
        let summary = outcome.as_deref().map(text::printable).unwrap_or_default();
        format.print(&incident, || summary)?;
        outcome.map(drop)
    }
}

/// The wait has ended, but the request has not.
#[derive(Debug)]
pub struct Unsettled {
    why: String,
    pub interrupted: bool,
}

impl Unsettled {
    fn because(why: String) -> Self {
        Self { why, interrupted: false }
    }

    /// Adds what has become of the request.
    pub fn followed_by(error: anyhow::Error, rest: &str) -> anyhow::Error {
        if error.is::<ClosedPipe>() {
            return error;
        }
        let interrupted = error.downcast_ref::<Self>().is_some_and(|it| it.interrupted);
        Self { why: format!("{error:#}; {rest}"), interrupted }.into()
    }
}

impl fmt::Display for Unsettled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.why)
    }
}

impl std::error::Error for Unsettled {}

pub struct Follower<'a> {
    cluster: &'a Cluster,
    format: Format,
    asked: Asked,
    timeout: Duration,
    signals: Vec<Signal>,
}

impl<'a> Follower<'a> {
    /// From here on, Ctrl-C, SIGTERM and a closed terminal end the wait and not the process.
    pub fn new(cluster: &'a Cluster, format: Format, asked: Asked, timeout: Duration) -> Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let signals = kinds.into_iter().map(signal).collect::<Result<_, _>>()?;
        Ok(Self { cluster, format, asked, timeout, signals })
    }

    /// Keeps `incident` up to date, and prints its steps as they come.
    pub async fn until_settled(mut self, incident: &mut NodeIncident) -> Result<String> {
        let mut signals = std::mem::take(&mut self.signals);
        let signalled = futures::future::select_all(signals.iter_mut().map(|it| Box::pin(it.recv())));
        tokio::select! {
            outcome = self.poll(incident) => outcome,
            _ = signalled => bail!(Unsettled { why: "interrupted".to_owned(), interrupted: true }),
        }
    }

    async fn poll(&self, incident: &mut NodeIncident) -> Result<String> {
        let Self { cluster, asked, timeout, .. } = *self;
        let (api, name) = (incidents::api(cluster), incident.name_any());
        let patience = if asked == Asked::Drill { DRILL_BLOCKED_FOR } else { BLOCKED_FOR };
        let (started, spinner) = (Instant::now(), Spinner::new());
        let mut last_unblocked = started;
        let mut shown: Vec<Entry> = Vec::new();
        // The node that is being fenced may be the one whose API server this was.
        let mut unreadable = None;
        loop {
            let timeline = incident.record().map(|record| record.timeline.clone()).unwrap_or_default();
            for entry in timeline.iter().filter(|entry| !shown.contains(entry)) {
                self.format.narrate(&self.line(entry, &timeline[0]))?;
            }
            shown = timeline;

            let state = match (unreadable.take(), progress(incident, asked)) {
                (None, Progress::Done(summary)) => return Ok(summary),
                (None, Progress::Failed(why)) => bail!(why),
                (None, Progress::Blocked(why)) if last_unblocked.elapsed() >= patience => {
                    bail!(Unsettled::because(why))
                }
                (None, Progress::Blocked(why)) => why,
                (None, Progress::Waiting(state)) | (Some(state), _) => {
                    last_unblocked = Instant::now();
                    state
                }
            };
            if started.elapsed() >= timeout {
                bail!(Unsettled::because(format!("after {}, {state}", Spoken(timeout))));
            }

            if started.elapsed() >= POLL_INTERVAL {
                spinner.say(&state);
            }
            sleep(POLL_INTERVAL).await;
            match cluster.attempt(api.get_opt(&name)).await {
                Ok(Ok(Some(fresh))) if fresh.uid() == incident.uid() => *incident = fresh,
                Ok(Ok(_)) if asked == Asked::Abort => return Ok(format!("The incident {name} is gone.")),
                Ok(Ok(_)) => bail!("the incident {name} was deleted, and the request with it"),
                Ok(Err(error)) if has_code(&error, 403) => {
                    bail!(Unsettled::because(cluster.explain(error).to_string()))
                }
                Ok(Err(error)) => unreadable = Some(cluster.explain(error).to_string()),
                Err(silence) => unreadable = Some(silence.to_string()),
            }
        }
    }

    /// A drill is timed from its start.
    fn line(&self, entry: &Entry, first: &Entry) -> String {
        let Entry { time, step, message } = entry;
        match self.asked {
            Asked::Drill => {
                format!("{:>7.2}s  {step:<13}  {message}", text::between(first.time, *time).as_secs_f64())
            }
            _ => text::event(*time, step, message),
        }
    }
}
