//! The intake's listener, which any pod can reach. A connection carries one call, and gets little
//! time and memory until that call is authenticated.

mod connection;
mod pre_auth;
mod turns;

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
use self::pre_auth::{MAX_SLOTS, PreAuthLimiter};
pub use self::turns::Turns;
use crate::net;

/// Enough for every connection and a BMC for each node. Container runtimes may give only 1,024.
const OPEN_FILES: u64 = 65_536;

/// Serves each connection with a service of its own. Until there is a certificate, they wait in the kernel.
pub async fn serve<S: Intake>(
    listener: TcpListener,
    mut acceptor: watch::Receiver<Option<TlsAcceptor>>,
    turns: Turns,
    service: impl Fn(Connection) -> S,
) -> Infallible {
    raise_limits(&listener);
    let (pre_auth, turns) = (PreAuthLimiter::new(), Arc::new(turns));
    let _ = acceptor.wait_for(Option::is_some).await;
    loop {
        let (socket, from) = net::accept(&listener).await;
        let Some(acceptor) = acceptor.borrow().clone() else { continue };
        let Some(slot) = pre_auth.acquire(from.ip()) else {
            debug!(%from, "an address has too many unauthenticated connections");
            continue;
        };
        let connection = Connection::default();
        let service = service(connection.clone());
        tokio::spawn(serve_connection(socket, acceptor, turns.clone(), service, connection, slot));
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
