//! The network between an agent and the API server: a TCP relay that can be made to fail.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::copy;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct Relay {
    shut: CancellationToken,
    silence: Notify,
    replies: AtomicUsize,
    turned_away: AtomicUsize,
}

impl Relay {
    /// Returns it with the address that leads to `server`.
    pub async fn to(server: SocketAddr) -> (Arc<Self>, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (relay, address) = (Arc::<Self>::default(), listener.local_addr().unwrap());
        let serving = relay.clone();
        tokio::spawn(async move {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                tokio::spawn(serving.clone().carry(client, server));
            }
        });
        (relay, address)
    }

    /// Ends every connection, now and from now on.
    pub fn shut(&self) {
        self.shut.cancel();
    }

    /// They stay open and carry nothing, like those of a node that was cut off for a while.
    pub fn silence_open_connections(&self) {
        self.silence.notify_waiters();
    }

    /// Rises whenever the server sends anything.
    pub fn replies(&self) -> usize {
        self.replies.load(Ordering::Relaxed)
    }

    pub fn turned_away(&self) -> usize {
        self.turned_away.load(Ordering::Relaxed)
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream, server: SocketAddr) {
        if self.shut.is_cancelled() {
            self.turned_away.fetch_add(1, Ordering::Relaxed);
            return;
        }
        let silenced = self.silence.notified();
        let mut server = TcpStream::connect(server).await.unwrap();
        let ((mut from_client, mut to_client), (from_server, mut to_server)) =
            (client.split(), server.split());
        let mut from_server =
            InspectReader::new(from_server, |_: &[u8]| _ = self.replies.fetch_add(1, Ordering::Relaxed));
        tokio::select! {
            biased;
            () = silenced => pending().await,
            () = self.shut.cancelled() => {}
            _ = copy(&mut from_client, &mut to_server) => {}
            _ = copy(&mut from_server, &mut to_client) => {}
        }
    }
}
