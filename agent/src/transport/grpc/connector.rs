//! Opening a connection to a replica, with what earlier ones have left to make that cheap.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use fencepost_proto::admission::{MAX_BUSY_BYTES, retry_after};
use fencepost_proto::names::AGGREGATOR;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use rustls::client::Resumption;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::io::InspectReader;
use tonic::metadata::BinaryMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tower::{ServiceExt, service_fn};

use crate::lock;

const CONNECT_DEADLINE: Duration = Duration::from_millis(1500);
/// The replica may keep a caller waiting for its turn, and giving up then would waste its work.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(8);
/// A report that is not acknowledged for this long shows that the path is dead, at no cost to the replica.
const ACKNOWLEDGEMENT_DEADLINE: Duration = Duration::from_millis(3500);
/// For a replica that has hung while its kernel answers.
const PING_AFTER: Duration = Duration::from_secs(10);
const PING_DEADLINE: Duration = Duration::from_secs(2);
/// All replicas have one name, and rustls keeps this many tickets for a name.
const TICKETS: usize = 8;

/// The replica has no time for a handshake, and says when to come back.
#[derive(Debug, thiserror::Error)]
#[error("it is busy with other agents")]
pub struct Busy(pub Duration);

/// Shared by the links to all replicas, since a replica that restarts has a new address.
#[derive(Default)]
pub struct Connector {
    /// The CA's PEM, and the settings for it, which hold the tickets of earlier sessions.
    tls: Mutex<Option<(String, TlsConnector)>>,
    /// What some replica last gave this agent, to show in place of a TokenReview.
    pub(super) pass: Mutex<Option<BinaryMetadataValue>>,
}

impl Connector {
    /// The channel has this one connection, and opens no other.
    pub(super) async fn connect(&self, address: SocketAddr, ca: &str) -> Result<Channel> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?
            .origin(format!("https://{address}").parse()?)
            .http2_keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_DEADLINE)
            .keep_alive_while_idle(true);
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_DEADLINE));
        tcp.set_tcp_user_timeout(Some(ACKNOWLEDGEMENT_DEADLINE));
        let socket = tcp.oneshot(endpoint.uri().clone()).await?.into_inner();

        let connect = async {
            let mut stream = Some(TokioIo::new(shake_hands(self.tls(ca)?, socket).await?));
            let once =
                service_fn(move |_| std::future::ready(stream.take().ok_or("the connection has ended")));
            anyhow::Ok(endpoint.connect_with_connector(once).await?)
        };
        timeout(HANDSHAKE_DEADLINE, connect).await.context("connecting")?
    }

    fn tls(&self, ca: &str) -> Result<TlsConnector> {
        let mut known = lock(&self.tls);
        if let Some((_, tls)) = known.as_ref().filter(|(pem, _)| pem == ca) {
            return Ok(tls.clone());
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
        let config = ClientConfig::builder_with_provider(default_provider().into());
        let config = config.with_protocol_versions(&[&rustls::version::TLS13])?;
        let mut config = config.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        config.resumption = Resumption::in_memory_sessions(TICKETS);
        Ok(known.insert((ca.to_owned(), Arc::new(config).into())).1.clone())
    }
}

async fn shake_hands(
    tls: TlsConnector,
    socket: TcpStream,
) -> Result<TlsStream<InspectReader<TcpStream, impl FnMut(&[u8]) + Unpin + Send + use<>>>> {
    let first_bytes = Arc::new(Mutex::new(Vec::new()));
    let seen = first_bytes.clone();
    let socket = InspectReader::new(socket, move |bytes: &[u8]| {
        let mut seen = lock(&seen);
        let room = MAX_BUSY_BYTES - seen.len();
        seen.extend(bytes.iter().take(room));
    });
    let shaken = tls.connect(AGGREGATOR.try_into()?, socket).await;
    shaken.map_err(|error| retry_after(&lock(&first_bytes)).map_or(error.into(), |after| Busy(after).into()))
}
