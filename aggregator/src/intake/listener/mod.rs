//! The intake's listener, which any pod can reach. A connection carries one call, and gets little
//! time and memory until that call is authenticated.

mod connection;
mod handshake;
mod pre_auth;

use std::convert::Infallible;
use std::sync::Arc;

use fencepost_proto::v1::intake_server::Intake;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

pub use self::connection::Connection;
use self::connection::serve_connection;
use self::handshake::Handshake;
use self::pre_auth::{MAX_SLOTS, PreAuthLimiter};
use crate::net;

/// Enough for every connection and a BMC for each node. Container runtimes may give only 1,024.
const OPEN_FILES: u64 = 65_536;

/// Serves each connection with a service of its own. Until there is a certificate, it closes them.
pub async fn serve<S: Intake>(
    listener: TcpListener,
    acceptor: watch::Receiver<Option<TlsAcceptor>>,
    service: impl Fn(Connection) -> S,
) -> Infallible {
    raise_limits(&listener);
    let (pre_auth, lock) = (PreAuthLimiter::new(), Arc::default());
    loop {
        let (socket, from) = net::accept(&listener).await;
        let Some(acceptor) = acceptor.borrow().clone() else { continue };
        let Some(slot) = pre_auth.acquire(from.ip()) else {
            debug!(%from, "an address has too many unauthenticated connections");
            continue;
        };
        let handshake = Handshake { acceptor, lock: Arc::clone(&lock) };
        let connection = Connection::default();
        tokio::spawn(serve_connection(socket, handshake, service(connection.clone()), connection, slot));
    }
}

fn raise_limits(listener: &TcpListener) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = OPEN_FILES.min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        warn!(%error, "cannot raise the limit on open files, of which each agent takes one");
    }
    // With the usual 128, most of a reconnecting cluster would wait a second to send its SYN again.
    if let Err(error) = rustix::net::listen(listener, MAX_SLOTS as i32) {
        warn!(%error, "cannot lengthen the queue of connections");
    }
}

#[cfg(test)]
mod tests;
