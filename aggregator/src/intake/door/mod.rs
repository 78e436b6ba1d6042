//! The intake's port, which any pod can reach. A connection carries one call, and is a *stranger*, with little
//! time and memory, until that call has proved a node.

mod handshake;
mod lobby;
mod visit;

use std::convert::Infallible;
use std::sync::Arc;

use fencepost_proto::v1::intake_server::Intake;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use self::handshake::Handshake;
use self::lobby::{Lobby, MAX_STRANGERS};
pub use self::visit::{Call, Visit};
use crate::serve;

/// Every stream and stranger, a BMC for each node, and room to spare. Container runtimes may give 1,024.
const OPEN_FILES: u64 = 65_536;

/// Serves each connection with a service of its own. Until there is a certificate, it closes them.
pub async fn serve<S: Intake>(
    listener: TcpListener,
    acceptor: watch::Receiver<Option<TlsAcceptor>>,
    service: impl Fn(Visit) -> S,
) -> Infallible {
    make_room(&listener);
    let (lobby, turn) = (Lobby::new(), Arc::default());
    loop {
        let (socket, from) = serve::accept(&listener).await;
        let Some(acceptor) = acceptor.borrow().clone() else { continue };
        let Some(place) = lobby.enter(from.ip()) else {
            debug!(%from, "an address has too many connections that have proved no node");
            continue;
        };
        let (visit, handshake) = (Visit::default(), Handshake { acceptor, turn: Arc::clone(&turn) });
        tokio::spawn(visit::attend(socket, handshake, service(visit.clone()), visit, place));
    }
}

fn make_room(listener: &TcpListener) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = OPEN_FILES.min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        warn!(%error, "cannot raise the limit on open files, of which each agent takes one");
    }
    // With the usual 128, most of a reconnecting cluster would wait a second to send its SYN again.
    if let Err(error) = rustix::net::listen(listener, MAX_STRANGERS as i32) {
        warn!(%error, "cannot lengthen the queue of connections");
    }
}

#[cfg(test)]
mod tests;
