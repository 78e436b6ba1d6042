//! The life of one connection.

use std::sync::Arc;
use std::time::Duration;

use fencepost_proto::admission::busy;
use fencepost_proto::names::MAX_REPORT_BYTES;
use fencepost_proto::v1::intake_server::{Intake, IntakeServer};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::io::InspectReader;
use tracing::debug;

use super::pre_auth::Slot;
use super::turns::{LONGEST_TURN, Turn, Turns};

/// For a caller's first bytes, and from its turn for the TLS handshake and the call's headers.
pub const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// More than the handshake, the headers and a full window, so an agent that waits for its review stays within it.
pub const MAX_PRE_AUTH_BYTES: usize = 96 * 1024;
/// An unauthenticated connection holds its slot this long, even if it closes early. This limits the handshakes and
/// TokenReviews per address.
pub const MIN_SLOT_TIME: Duration = Duration::from_secs(1);
/// Time for the call's final status to be sent.
const LINGER: Duration = Duration::from_secs(2);
pub const MAX_HEADER_BYTES: u32 = 16 * 1024;
/// How much an agent may send ahead of what has been read.
const WINDOW_BYTES: u32 = 64 * 1024;
const PING_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Connected,
    Calling,
    Admitted,
    Over,
}

/// One connection, as its service sees it.
#[derive(Clone, Default)]
pub struct Connection(watch::Sender<Stage>);

/// The connection is closed soon after this is dropped.
pub struct Call(watch::Sender<Stage>);

impl Connection {
    /// `None` if the connection has had its call.
    pub fn call(&self) -> Option<Call> {
        let is_first = self.0.send_if_modified(|stage| {
            let is_first = *stage == Stage::Connected;
            *stage = if is_first { Stage::Calling } else { *stage };
            is_first
        });
        is_first.then(|| Call(self.0.clone()))
    }
}

impl Call {
    pub fn admit(&self) {
        self.0.send_replace(Stage::Admitted);
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.0.send_replace(Stage::Over);
    }
}

pub async fn serve_connection(
    mut socket: TcpStream,
    acceptor: TlsAcceptor,
    turns: Arc<Turns>,
    service: impl Intake,
    Connection(stage): Connection,
    mut slot: Slot,
) {
    let (arrived, mut stages) = (Instant::now(), stage.subscribe());
    let of_address = slot.turns.clone();
    let turn = tokio::select! {
        // Boxed, like everything that an open stream no longer needs.
        turn = Box::pin(await_turn(&mut socket, &turns, of_address)) => turn,
        () = slot.evicted() => None,
    };
    let Some(turn) = turn else {
        drop(socket);
        return sleep_until(arrived + MIN_SLOT_TIME).await;
    };
    let (over_limit, mut read) = (Notify::new(), 0_usize);
    let count = |bytes: &[u8]| {
        read = read.saturating_add(bytes.len());
        if read > MAX_PRE_AUTH_BYTES {
            over_limit.notify_one();
        }
    };
    let mut connection = Box::pin(serve_http2(socket, count, acceptor, service));
    let is_admitted = tokio::select! {
        biased;
        is_admitted = Box::pin(admission(&mut stages, turn)) => is_admitted,
        () = slot.evicted() => false,
        () = over_limit.notified() => false,
        () = &mut connection => false,
    };
    if !is_admitted {
        drop(connection);
        return sleep_until(arrived + MIN_SLOT_TIME).await;
    }
    drop(slot);
    tokio::select! {
        () = connection => {}
        () = ending(&mut stages) => {}
    }
}

/// A caller that says nothing takes no turn, and one that gets none is told when to come back.
async fn await_turn(socket: &mut TcpStream, turns: &Turns, of_address: Arc<Semaphore>) -> Option<Turn> {
    timeout(CALL_DEADLINE, socket.peek(&mut [0])).await.ok()?.ok().filter(|bytes| *bytes > 0)?;
    let retry_after = match turns.take(of_address).await {
        Ok(turn) => return Some(turn),
        Err(retry_after) => retry_after,
    };
    // Closing with its hello unread would reset the connection, and the answer could be lost with it.
    let _ = socket.try_read(&mut vec![0; MAX_HEADER_BYTES as usize]);
    let _ = timeout(LINGER, socket.write_all(busy(retry_after).as_bytes())).await;
    None
}

/// False once the connection has no more reason to be open.
async fn admission(stages: &mut watch::Receiver<Stage>, turn: Turn) -> bool {
    let mut outcome = std::pin::pin!(async {
        timeout(CALL_DEADLINE, next_after(stages, Stage::Connected)).await.ok()?;
        // A call has deadlines of its own.
        Some(next_after(stages, Stage::Calling).await == Stage::Admitted)
    });
    let in_turn = timeout(LONGEST_TURN, &mut outcome).await;
    drop(turn);
    let outcome = match in_turn {
        Ok(outcome) => outcome,
        Err(_) => outcome.await,
    };
    let Some(is_admitted) = outcome else { return false };
    if !is_admitted {
        sleep(LINGER).await;
    }
    is_admitted
}

async fn ending(stages: &mut watch::Receiver<Stage>) {
    next_after(stages, Stage::Admitted).await;
    sleep(LINGER).await;
}

async fn next_after(stages: &mut watch::Receiver<Stage>, past: Stage) -> Stage {
    stages.wait_for(|stage| *stage != past).await.map_or(Stage::Over, |stage| *stage)
}

async fn serve_http2(
    socket: TcpStream,
    on_read: impl FnMut(&[u8]) + Unpin,
    acceptor: TlsAcceptor,
    service: impl Intake,
) {
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.timer(TokioTimer::new()).keep_alive_interval(PING_AFTER).keep_alive_timeout(PING_AFTER);
    http.max_concurrent_streams(1).max_header_list_size(MAX_HEADER_BYTES);
    http.initial_connection_window_size(WINDOW_BYTES).initial_stream_window_size(WINDOW_BYTES);
    let service = IntakeServer::new(service).max_decoding_message_size(MAX_REPORT_BYTES);
    let served = async {
        socket.set_nodelay(true)?;
        // Boxed, so that the handshake's memory is freed once it is done.
        let stream = Box::pin(acceptor.accept(InspectReader::new(socket, on_read))).await?;
        http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)).await?;
        anyhow::Ok(())
    };
    if let Err(error) = served.await {
        debug!("a connection failed: {error:#}");
    }
}
