//! The gRPC transport: one stream from each agent to each replica.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::time::Mono;
use fencepost_proto::v1::directive::Kind;
use fencepost_proto::v1::intake_server::{Intake, IntakeServer};
use fencepost_proto::{clock, names, v1};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Server;
use tonic::{Code, Request, Response, Status, Streaming};
use tracing::{debug, warn};

use super::Dropped;
use super::auth::Agent;
use crate::assign::assignment;
use crate::replica::Replica;
use crate::{leader, serve, tls};

const MAX_HANDSHAKES: usize = 512;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
const MAX_REVIEWS: usize = 32;
const REVIEW_WAIT: Duration = Duration::from_secs(10);
/// A new stream beyond this many ends the node's oldest.
const MAX_STREAMS_PER_NODE: usize = 4;
/// Reports of one stream are read at least this far apart. An agent that floods only fills its own window.
const REPORT_GAP: Duration = Duration::from_millis(10);
/// A stream lasts for between one and two of these; then its token is checked again.
const STREAM_AGE: Duration = Duration::from_secs(30 * 60);
const RESEND_AFTER: Duration = Duration::from_secs(1);

pub async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    let listener = serve::listen(replica.config.intake_port).await?;
    let (acceptors, acceptor) = watch::channel(None);
    let (connected, connections) = mpsc::channel(MAX_HANDSHAKES);
    let service =
        Service { replica: replica.clone(), reviews: Semaphore::new(MAX_REVIEWS), streams: Mutex::default() };
    let server = Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(10)))
        .http2_keepalive_timeout(Some(Duration::from_secs(10)))
        .max_concurrent_streams(Some(MAX_STREAMS_PER_NODE as u32))
        .initial_stream_window_size(Some(4 * names::MAX_REPORT_BYTES as u32))
        .add_service(IntakeServer::new(service).max_decoding_message_size(names::MAX_REPORT_BYTES))
        .serve_with_incoming(ReceiverStream::new(connections));
    tokio::select! {
        result = server => Ok(result?),
        () = accept(listener, acceptor, connected) => Ok(()),
        () = tls::keep_current(&replica, acceptors) => Ok(()),
    }
}

async fn accept(
    listener: TcpListener,
    acceptor: watch::Receiver<Option<TlsAcceptor>>,
    connected: mpsc::Sender<std::io::Result<TlsStream<TcpStream>>>,
) {
    // Each handshake holds a place in the queue, which bounds how many run at once.
    while let Ok(place) = connected.clone().reserve_owned().await {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let Some(acceptor) = acceptor.borrow().clone() else { continue };
        tokio::spawn(async move {
            let handshake = async { socket.set_nodelay(true).and(acceptor.accept(socket).await) };
            match timeout(HANDSHAKE_DEADLINE, handshake).await {
                Ok(Ok(stream)) => drop(place.send(Ok(stream))),
                failure => debug!(error = ?failure.map(Result::err), "a TLS handshake failed"),
            }
        });
    }
}

struct Service {
    replica: Arc<Replica>,
    reviews: Semaphore,
    /// For each node, oldest first. Dropping a sender ends its stream.
    streams: Mutex<BTreeMap<String, VecDeque<oneshot::Sender<()>>>>,
}

#[tonic::async_trait]
impl Intake for Service {
    type ConnectStream = ReceiverStream<Result<v1::Directive, Status>>;

    async fn connect(
        &self,
        request: Request<Streaming<v1::Report>>,
    ) -> Result<Response<Self::ConnectStream>, Status> {
        let (metadata, _, reports) = request.into_parts();
        let turn = timeout(REVIEW_WAIT, self.reviews.acquire()).await;
        let _turn = turn.map_err(|_| Status::unavailable("too many agents are connecting"))?;
        let agent = Agent::authenticate(&self.replica.client, &metadata).await.inspect_err(|status| {
            if status.code() != Code::Unavailable {
                self.replica.index().drop_report("an unknown caller", Dropped::Forged, status.message());
            }
        })?;

        let evicted = self.admit(&agent.node);
        let (directives, outbound) = mpsc::channel(8);
        let changes = self.replica.index().assignments.subscribe();
        let session = Session { replica: self.replica.clone(), agent, directives, node: None, sent: None };
        tokio::spawn(session.run(reports, changes, evicted));
        Ok(Response::new(ReceiverStream::new(outbound)))
    }
}

impl Service {
    fn admit(&self, node: &str) -> oneshot::Receiver<()> {
        let (keep, evicted) = oneshot::channel();
        let mut streams = self.streams.lock().unwrap_or_else(PoisonError::into_inner);
        if !streams.contains_key(node) {
            streams.retain(|_, streams| streams.iter().any(|stream| !stream.is_closed()));
        }
        let streams = streams.entry(node.to_owned()).or_default();
        streams.retain(|stream| !stream.is_closed());
        if streams.len() >= MAX_STREAMS_PER_NODE {
            streams.pop_front();
        }
        streams.push_back(keep);
        evicted
    }
}

struct Session {
    replica: Arc<Replica>,
    agent: Agent,
    directives: mpsc::Sender<Result<v1::Directive, Status>>,
    /// Set by the first good report. Nothing is sent before it.
    node: Option<NodeUid>,
    /// The last assignment sent in this term, and when.
    sent: Option<(u64, Mono)>,
}

impl Session {
    async fn run(
        mut self,
        mut reports: Streaming<v1::Report>,
        mut changes: watch::Receiver<()>,
        mut evicted: oneshot::Receiver<()>,
    ) {
        let mut expiry =
            std::pin::pin!(sleep(STREAM_AGE + Duration::from_secs(leader::random() % STREAM_AGE.as_secs())));
        let refusal = loop {
            tokio::select! {
                _ = &mut evicted => break Status::aborted("a newer stream of this node takes this one's place"),
                () = &mut expiry => {
                    // While the API is away, no new stream could be authenticated.
                    if self.replica.index().cluster.is_hearing() {
                        return;
                    }
                    expiry.set(sleep(STREAM_AGE));
                }
                Ok(()) = changes.changed() => self.assign(false),
                message = reports.message() => match message {
                    Ok(Some(report)) => match self.take(report) {
                        Ok(()) => sleep(REPORT_GAP).await,
                        Err(refusal) => break refusal,
                    },
                    Ok(None) => return,
                    Err(status) => break self.undecodable(status),
                },
            }
        };
        debug!(node = self.agent.node, reason = refusal.message(), "ending a stream");
        let _ = self.directives.try_send(Err(refusal));
    }

    fn take(&mut self, report: v1::Report) -> Result<(), Status> {
        let (asked_at_us, assignment_id) = (report.uptime_us, report.assignment_id);
        let wants_lease = report.watchdog.as_ref().is_some_and(|watchdog| watchdog.wants_lease);
        let mut index = self.replica.index();
        let now = clock::mono();
        let node = self.agent.speaks_for(&index, &report).inspect_err(|refusal| {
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
        let leading = index.term(now).is_some();
        if wants_lease
            && leading
            && index.cluster.grantor.as_mut().is_some_and(|grantor| grantor.grant(&node, now))
        {
            self.send(Kind::Grant(v1::Grant { asked_at_us }));
        }
        drop(index);

        self.node = Some(node);
        // Another leader's assignment may have overtaken ours.
        if leading && self.sent.is_none_or(|(id, at)| id != assignment_id && now.since(at) >= RESEND_AFTER) {
            self.assign(true);
        }
        Ok(())
    }

    fn assign(&mut self, even_if_sent: bool) {
        let index = self.replica.index();
        let now = clock::mono();
        // A leader that has not listed everything would take targets and wards away.
        let node = self.node.as_ref().and_then(|uid| index.cluster.node(uid));
        let Some(node) = node.filter(|_| index.term(now).is_some() && index.cluster.is_hearing()) else {
            self.sent = None;
            return;
        };
        let assignment = assignment(&index, node);
        if even_if_sent || self.sent.is_none_or(|(id, _)| id != assignment.id) {
            self.sent = Some((assignment.id, now));
            self.send(Kind::Assignment(assignment));
        }
    }

    /// What does not fit is dropped: the agent asks for a lease again, and its reports show a missed assignment.
    fn send(&self, kind: Kind) {
        let _ = self.directives.try_send(Ok(v1::Directive { kind: Some(kind) }));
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
