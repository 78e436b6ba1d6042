//! One agent's stream, once it has proved its node: reports come in, and the leader's directives go back.

use std::sync::Arc;
use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::node::NodeView;
use fencepost_core::time::Mono;
use fencepost_proto::abridged::LastWhole;
use fencepost_proto::v1;
use fencepost_proto::v1::directive::Kind;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::codegen::BoxStream;
use tonic::{Code, Status};
use tracing::debug;

use super::auth::Agent;
use crate::index::{Dropped, Index, assignment};
use crate::replica::Replica;

/// The reports of an agent that floods are read this far apart, so it only fills its own window.
const REPORT_GAP: Duration = Duration::from_millis(10);
/// How much longer a stream goes on if its time is over while the API server is away.
const EXTENSION: Duration = Duration::from_secs(30 * 60);
const RESEND_AFTER: Duration = Duration::from_secs(1);

/// Boxed, since a channel sets aside room for 32, and there is a channel for every node.
type BoxedDirective = Box<Result<v1::Directive, Status>>;
pub type Directives = BoxStream<v1::Directive>;

pub struct Session {
    replica: Arc<Replica>,
    agent: Agent,
    directives: mpsc::Sender<BoxedDirective>,
    /// Set by the first good report. Nothing is sent before it.
    node: Option<NodeUid>,
    /// The last assignment sent in this term, and when.
    sent: Option<(u64, Mono)>,
    /// The versions of the index's assignments, and of the node's targets, that this agent's was last made from.
    made_from: (u64, u64),
    read_at: Mono,
    last_whole: LastWhole,
}

impl Session {
    pub fn new(replica: Arc<Replica>, agent: Agent) -> (Self, Directives) {
        let (directives, outbound) = mpsc::channel(8);
        let outbound = ReceiverStream::new(outbound).map(|directive: BoxedDirective| *directive);
        let session = Self {
            replica,
            agent,
            directives,
            node: None,
            sent: None,
            made_from: (0, 0),
            read_at: Mono::default(),
            last_whole: LastWhole::default(),
        };
        (session, Box::pin(outbound))
    }

    /// Ends with the stream, when `replaced` does, or after `lasts`, so that the token is checked again.
    pub async fn run(
        mut self,
        mut reports: impl Stream<Item = Result<v1::Report, Status>> + Unpin,
        replaced: impl Future<Output = ()>,
        lasts: Duration,
    ) {
        let mut replaced = std::pin::pin!(replaced);
        let mut changes = self.replica.index().assignments.subscribe();
        let mut expiry = std::pin::pin!(sleep(lasts));
        let refusal = loop {
            tokio::select! {
                () = &mut replaced => break Status::aborted("a newer stream of this node takes this one's place"),
                () = &mut expiry => {
                    // While the API is away, no new stream could be authenticated.
                    if self.replica.index().cluster.is_synced() {
                        return;
                    }
                    expiry.set(sleep(EXTENSION));
                }
                Ok(()) = changes.changed() => self.assign(false),
                message = reports.try_next() => match message {
                    Ok(Some(report)) => match self.take(report) {
                        Ok(()) => self.keep_pace().await,
                        Err(refusal) => break refusal,
                    },
                    Ok(None) => return,
                    Err(status) => break self.undecodable(status),
                },
            }
        };
        debug!(node = self.agent.node, reason = refusal.message(), "ending a stream");
        let _ = self.directives.try_send(Box::new(Err(refusal)));
    }

    async fn keep_pace(&mut self) {
        let now = self.replica.clock.mono();
        if now.since(std::mem::replace(&mut self.read_at, now)) < 2 * REPORT_GAP {
            sleep(REPORT_GAP).await;
        }
    }

    fn take(&mut self, report: v1::Report) -> Result<(), Status> {
        let Some(report) = self.last_whole.expand(report) else {
            return Err(self.undecodable(Status::internal("an abridged report fits no whole one")));
        };
        let (asked_at_us, assignment_id) = (report.uptime_us, report.assignment_id);
        let wants_lease = report.watchdog.as_ref().is_some_and(|watchdog| watchdog.wants_lease);
        let mut index = self.replica.index();
        let now = self.replica.clock.mono();
        // Ending the stream would cost a starting replica a second handshake and review for every agent.
        if !index.has_listed_all() && index.node(&self.agent.node).is_none() {
            return Ok(());
        }
        let node = self.agent.authorize(&index, self.node.as_ref(), &report).inspect_err(|refusal| {
            if refusal.code() == Code::PermissionDenied {
                index.drop_report(&self.agent.node, Dropped::Forged, refusal.message());
            }
        })?;
        match index.take_report(&self.agent.node, &node, report, now) {
            Ok(()) | Err(Dropped::Stale) => {}
            Err(Dropped::Forged) => {
                return Err(Status::permission_denied("an agent speaks for its own node only"));
            }
            Err(Dropped::Malformed | Dropped::Oversized) => return Ok(()),
        }
        let is_leader = index.term(now).is_some();
        if wants_lease
            && is_leader
            && index.cluster.lease_issuer.as_mut().is_some_and(|lease_issuer| lease_issuer.grant(&node, now))
        {
            self.send(Kind::Grant(v1::Grant { asked_at_us }));
        }
        let is_outdated =
            index.cluster.node(&node).is_some_and(|node| versions(&index, node) != self.made_from);
        drop(index);

        self.node = Some(node);
        // Another leader's assignment may have overtaken ours.
        let is_lost = self.sent.is_none_or(|(id, at)| id != assignment_id && now.since(at) >= RESEND_AFTER);
        if is_leader && (is_lost || is_outdated) {
            self.assign(is_lost);
        }
        Ok(())
    }

    fn assign(&mut self, even_if_sent: bool) {
        let index = self.replica.index();
        let now = self.replica.clock.mono();
        // A leader that has not listed everything would take targets and wards away.
        let node = self.node.as_ref().and_then(|uid| index.cluster.node(uid));
        let Some(node) = node.filter(|_| index.term(now).is_some() && index.cluster.is_synced()) else {
            self.sent = None;
            return;
        };
        let assignment = assignment(&index, node);
        self.made_from = versions(&index, node);
        if even_if_sent || self.sent.is_none_or(|(id, _)| id != assignment.id) {
            self.sent = Some((assignment.id, now));
            self.send(Kind::Assignment(assignment));
        }
    }

    /// What does not fit is dropped: the agent asks for a lease again, and its reports show a missed assignment.
    fn send(&self, kind: Kind) {
        let _ = self.directives.try_send(Box::new(Ok(v1::Directive { kind: Some(kind) })));
    }

    fn undecodable(&self, status: Status) -> Status {
        let cause = match status.code() {
            Code::OutOfRange => Dropped::Oversized,
            // A broken connection has a source. A message that cannot be decoded has none.
            Code::Internal if std::error::Error::source(&status).is_none() => Dropped::Malformed,
            _ => return status,
        };
        self.replica.index().drop_report(&self.agent.node, cause, status.message());
        Status::invalid_argument(status.message())
    }
}

fn versions(index: &Index, node: &NodeView) -> (u64, u64) {
    (*index.assignments.borrow(), node.targets_version)
}
