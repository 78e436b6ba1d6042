//! The listener on loopback, with real TLS. A call is admitted if it has the header `admit`.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use fencepost_proto::admission::retry_after;
use fencepost_proto::names::AGGREGATOR;
use fencepost_proto::v1::intake_client::IntakeClient;
use fencepost_proto::v1::{Directive, Report};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional, duplex};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Response, Status, Streaming};

use super::connection::{CALL_DEADLINE, MAX_HEADER_BYTES, MAX_PRE_AUTH_BYTES, MIN_SLOT_TIME};
use super::pre_auth::MAX_SLOTS_PER_ADDRESS;
use super::turns::AT_ONCE_PER_ADDRESS;
use super::*;
use crate::intake::tls::Authority;
use crate::net::PROVIDER;

/// Answers each report with an empty directive.
struct Echo(Connection);

#[tonic::async_trait]
impl Intake for Echo {
    type ConnectStream = BoxStream<'static, Result<Directive, Status>>;

    async fn connect(&self, it: Request<Streaming<Report>>) -> Result<Response<Self::ConnectStream>, Status> {
        let call = self.0.call().ok_or_else(|| Status::resource_exhausted(""))?;
        match it.metadata().get("admit") {
            None => return Err(Status::unauthenticated("")),
            Some(when) if when == "late" => sleep(CALL_DEADLINE).await,
            Some(_) => {}
        }
        call.admit();
        let answer = move |report: Result<Report, Status>| {
            let _open = &call;
            report.map(|_| Directive::default())
        };
        Ok(Response::new(it.into_inner().map(answer).boxed()))
    }
}

struct Server {
    address: SocketAddr,
    ca: String,
}

impl Server {
    async fn open() -> Self {
        let ca = Authority::generate(Timestamp::now()).unwrap();
        let acceptor = watch::channel(Some(ca.issue_leaf(Timestamp::now()).unwrap())).1;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, acceptor, Turns::new(|_| ()), Echo));
        Self { address, ca: ca.certificate }
    }

    /// From the loopback address with this number.
    async fn socket(&self, host: u16) -> TcpStream {
        let (socket, [high, low]) = (TcpSocket::new_v4().unwrap(), host.to_be_bytes());
        socket.bind(([127, 1, high, low], 0).into()).unwrap();
        socket.connect(self.address).await.unwrap()
    }

    async fn tls(&self, host: u16) -> TlsStream<TcpStream> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.ca.as_bytes()).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(PROVIDER.clone());
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
        connector.connect(AGGREGATOR.try_into().unwrap(), self.socket(host).await).await.unwrap()
    }

    /// A client with one connection, and a task that ends when that does.
    async fn client(&self, host: u16) -> anyhow::Result<(IntakeClient<Channel>, JoinHandle<()>)> {
        let (mut socket, (near, mut far)) = (self.socket(host).await, duplex(1 << 16));
        let relay = tokio::spawn(async move { drop(copy_bidirectional(&mut socket, &mut far).await) });
        let mut near = Some(TokioIo::new(near));
        let once = tower::service_fn(move |_| std::future::ready(near.take().ok_or("no second connection")));
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&self.ca));
        let endpoint = Endpoint::from_static("https://intake").tls_config(tls.domain_name(AGGREGATOR))?;
        Ok((IntakeClient::new(endpoint.connect_with_connector(once).await?), relay))
    }
}

/// `count` reports of a kilobyte, and then nothing, but no end.
fn call(admit: Option<&str>, count: usize) -> Request<impl Stream<Item = Report> + use<>> {
    let report = Report { version: "9".repeat(1024), ..Report::default() };
    let mut request = Request::new(stream::repeat(report).take(count).chain(stream::pending()));
    admit.map(|when| request.metadata_mut().insert("admit", when.parse().unwrap()));
    request
}

async fn ends<T>(work: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), work).await.expect("it never ended")
}

async fn is_closed(socket: &mut TcpStream) {
    let _ = ends(socket.read_to_end(&mut Vec::new())).await;
}

#[tokio::test]
async fn a_connection_that_makes_no_call_is_closed_and_an_admitted_one_is_not() {
    let listener = Server::open().await;
    let (mut agent, agents_connection) = listener.client(1).await.unwrap();
    let _stream = agent.connect(call(Some("now"), 0)).await.unwrap();

    let (mut silent, mut garbled) = (listener.socket(2).await, listener.socket(2).await);
    garbled.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    let (_answers_pings, connection) = listener.client(2).await.unwrap();
    is_closed(&mut garbled).await;
    is_closed(&mut silent).await;
    ends(connection).await.unwrap();
    assert!(!agents_connection.is_finished());
}

#[tokio::test]
async fn a_connection_carries_one_call_and_ends_with_it() {
    let listener = Server::open().await;
    let (mut refused, first) = listener.client(1).await.unwrap();
    assert_eq!(refused.connect(call(None, 0)).await.unwrap_err().code(), Code::Unauthenticated);
    assert!(refused.connect(call(Some("now"), 0)).await.is_err());

    let (mut admitted, second) = listener.client(1).await.unwrap();
    drop(admitted.connect(call(Some("now"), 0).map(|reports| reports.take(0))).await.unwrap());
    ends(first).await.unwrap();
    ends(second).await.unwrap();
}

#[tokio::test]
async fn an_unauthenticated_connection_may_send_little() {
    /// An empty SETTINGS frame follows the greeting.
    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    /// The head of a frame of 4 KiB, of a type that HTTP/2 says to skip.
    const SKIPPED: &[u8] = b"\0\x10\0\xee\0\0\0\0\0";
    const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0any-one?";

    let listener = Server::open().await;
    let answers_after = async |bytes: usize| {
        let mut stream = listener.tls(1).await;
        let filler = [SKIPPED, &[0; 4096]].concat().repeat(bytes / 4096);
        let mut answer = Vec::new();
        let _ = stream.write_all(&[PREFACE, &filler, PING].concat()).await;
        let _ = stream.flush().await;
        let _ = ends(stream.read_to_end(&mut answer)).await;
        answer.windows(8).any(|bytes| bytes == b"any-one?")
    };
    let answers = tokio::join!(answers_after(MAX_PRE_AUTH_BYTES / 2), answers_after(MAX_PRE_AUTH_BYTES * 32));
    assert_eq!(answers, (true, false));

    let (mut wordy, _) = listener.client(1).await.unwrap();
    let header = "x".repeat(MAX_HEADER_BYTES as usize);
    let echo = async { wordy.connect(call(Some(&header), 1)).await?.into_inner().message().await };
    assert!(!matches!(ends(echo).await, Ok(Some(_))));
}

#[tokio::test]
async fn an_agent_that_waits_long_for_its_review_loses_neither_its_slot_nor_a_report() {
    let (listener, count) = (Server::open().await, 4 * MAX_PRE_AUTH_BYTES / 1024);
    let (mut agent, _) = listener.client(1).await.unwrap();
    let directives = agent.connect(call(Some("late"), count)).await.unwrap().into_inner();
    assert_eq!(ends(directives.take(count).map(Result::unwrap).count()).await, count);
}

#[tokio::test]
async fn a_connection_that_closes_early_still_holds_its_slot() {
    let (listener, began) = (Server::open().await, Instant::now());
    for _ in 0..MAX_SLOTS_PER_ADDRESS {
        drop(listener.socket(1).await);
    }
    let next = async {
        while listener.client(1).await.is_err() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    let (other, ()) = tokio::join!(listener.client(2), ends(next));
    other.unwrap();
    assert!(began.elapsed() >= MIN_SLOT_TIME);
}

#[tokio::test]
async fn a_caller_that_gets_no_turn_is_told_when_to_come_back() {
    let (listener, mut stalled) = (Server::open().await, Vec::new());
    for _ in 0..4 * AT_ONCE_PER_ADDRESS {
        let mut socket = listener.socket(1).await;
        // The first byte of a hello.
        socket.write_all(b"\x16").await.unwrap();
        stalled.push(socket);
    }
    let (mut other, _) = listener.client(2).await.unwrap();
    other.connect(call(Some("now"), 0)).await.unwrap();

    let answers = stream::iter(stalled).map(async |mut socket| {
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).await.ok().and_then(|_| retry_after(&answer))
    });
    let told = answers.buffer_unordered(usize::MAX).any(async |wait| wait == Some(Duration::from_secs(1)));
    assert!(ends(told).await);
}

#[tokio::test]
async fn admitted_agents_behind_one_address_take_no_slots() {
    let listener = Server::open().await;
    let mut streams = Vec::new();
    for _ in 0..MAX_SLOTS_PER_ADDRESS + 2 {
        let (mut agent, _) = listener.client(1).await.unwrap();
        streams.push(agent.connect(call(Some("now"), 0)).await.unwrap());
    }
}

#[tokio::test]
async fn five_thousand_connections_at_once_are_all_given_their_time() {
    let listener = Server::open().await;
    // The listener raises the limit on open files, and this test needs that too.
    tokio::task::yield_now().await;
    let mut lifetimes = tokio::task::JoinSet::new();
    for host in 0..5_000 {
        let (began, mut socket) = (Instant::now(), listener.socket(host).await);
        lifetimes.spawn(async move {
            is_closed(&mut socket).await;
            began.elapsed()
        });
    }
    assert!(lifetimes.join_all().await.into_iter().all(|lifetime| lifetime >= CALL_DEADLINE));
}
