//! Reports and Assignments, over both transports.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fencepost_agent::Agent;
use fencepost_agent::transport::{configmap, grpc};
use fencepost_proto::admission::busy;
use fencepost_proto::names::{self, AGGREGATOR};
use fencepost_proto::v1::intake_server::{Intake, IntakeServer};
use fencepost_proto::v1::{Assignment, Directive, Report, Target, directive};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use prost::Message;
use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};

use crate::cluster::Tenant;
use crate::probes::closed_port;
use crate::until;

/// Answers every report with the same Assignment, and ends each stream after `reports_per_stream`.
#[derive(Clone)]
struct Replica {
    address: SocketAddr,
    reports_per_stream: usize,
    connections: Arc<AtomicUsize>,
    heard: Arc<Mutex<Vec<(String, Report)>>>,
}

#[tonic::async_trait]
impl Intake for Replica {
    type ConnectStream = BoxStream<'static, Result<Directive, Status>>;

    async fn connect(
        &self,
        call: Request<Streaming<Report>>,
    ) -> Result<Response<Self::ConnectStream>, Status> {
        let bearer = call.metadata().get("authorization").unwrap().to_str().unwrap().to_owned();
        let heard = self.heard.clone();
        let directives = call.into_inner().take(self.reports_per_stream).map(move |report| {
            heard.lock().unwrap().push((bearer.clone(), report?));
            let assignment = Assignment { id: 7, report_interval_ms: 100, ..Assignment::default() };
            Ok(Directive { kind: Some(directive::Kind::Assignment(assignment)) })
        });
        Ok(Response::new(directives.boxed()))
    }
}

impl Replica {
    fn start(key: &CertifiedKey<KeyPair>, reports_per_stream: usize) -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (address, (connections, heard)) = (incoming.local_addr().unwrap(), Default::default());
        let replica = Self { address, reports_per_stream, connections, heard };
        let connections = replica.connections.clone();
        let incoming = incoming.inspect(move |_| _ = connections.fetch_add(1, Ordering::Relaxed));
        let tls = ServerTlsConfig::new()
            .identity(Identity::from_pem(key.cert.pem(), key.signing_key.serialize_pem()));
        let server =
            Server::builder().tls_config(tls).unwrap().add_service(IntakeServer::new(replica.clone()));
        tokio::spawn(server.serve_with_incoming(incoming));
        replica
    }

    fn has_heard(&self, wanted: impl Fn(&str, &Report) -> bool) -> bool {
        self.heard.lock().unwrap().iter().any(|(bearer, report)| wanted(bearer, report))
    }
}

fn certificate() -> CertifiedKey<KeyPair> {
    generate_simple_self_signed([AGGREGATOR.to_owned()]).unwrap()
}

/// Lists the replicas, each in the place of the one that was listed at its position before.
async fn publish(tenant: &Tenant, key: &CertifiedKey<KeyPair>, replicas: &[SocketAddr]) {
    tenant.apply::<ConfigMap>(names::CA, json!({"data": {names::CA_CERT_KEY: key.cert.pem()}})).await;
    for (position, at) in replicas.iter().enumerate() {
        let slice = json!({
            "metadata": {"labels": {"kubernetes.io/service-name": AGGREGATOR}},
            // No other type may hold a loopback address.
            "addressType": "FQDN",
            "ports": [{"name": names::INTAKE_PORT_NAME, "port": at.port()}],
            "endpoints": [{"addresses": [at.ip()], "targetRef": {"uid": at}}],
        });
        tenant.apply::<EndpointSlice>(&format!("replica-{position}"), slice).await;
    }
}

struct Streamer {
    agent: Arc<Agent>,
    token: NamedTempFile,
    closing: CancellationToken,
    run: JoinHandle<()>,
}

impl Streamer {
    fn start(tenant: &Tenant) -> Self {
        let (agent, closing) = (Agent::new(tenant.identity.clone()), CancellationToken::new());
        let token = NamedTempFile::new().unwrap();
        let run =
            tokio::spawn(grpc::run(agent.clone(), tenant.client(), token.path().into(), closing.clone()));
        Self { agent, token, closing, run }
    }
}

#[tokio::test]
async fn every_live_replica_hears_reports_down_to_the_last() {
    let (tenant, key, mute) = (Tenant::new().await, certificate(), closed_port().listen(1).unwrap());
    let replicas = [(); 2].map(|()| Replica::start(&key, usize::MAX));
    publish(&tenant, &key, &[mute.local_addr().unwrap(), replicas[0].address, replicas[1].address]).await;
    let streamer = Streamer::start(&tenant);
    for replica in &replicas {
        let is_assigned = async || replica.has_heard(|_, report| report.assignment_id == 7);
        until("the assignment is in force", is_assigned).await;
    }

    streamer.agent.announce_shutdown();
    streamer.closing.cancel();
    streamer.run.await.unwrap();
    for replica in &replicas {
        assert!(replica.has_heard(|_, report| report.shutting_down));
        assert!(replica.heard.lock().unwrap().is_sorted_by(|(_, a), (_, b)| a.sequence < b.sequence));
    }
}

#[tokio::test]
async fn a_stream_is_opened_again_with_the_new_token_while_the_api_is_away() {
    let (tenant, key) = (Tenant::new().await, certificate());
    let replica = Replica::start(&key, 2);
    publish(&tenant, &key, &[replica.address]).await;
    let streamer = Streamer::start(&tenant);
    until("it is heard", async || replica.has_heard(|_, _| true)).await;

    tenant.relay.shut();
    until("it has tried the API in vain", async || tenant.relay.turned_away() > 1).await;
    std::fs::write(&streamer.token, "renewed\n").unwrap();
    until("the new token is used", async || replica.has_heard(|bearer, _| bearer == "Bearer renewed")).await;
}

#[tokio::test]
async fn an_untrusted_replica_hears_nothing_and_a_new_one_is_found_despite_a_dead_watch() {
    let (tenant, [old, new]) = (Tenant::new().await, [(); 2].map(|()| certificate()));
    let [impostor, successor] = [(); 2].map(|()| Replica::start(&new, usize::MAX));
    publish(&tenant, &old, &[impostor.address]).await;
    let _streamer = Streamer::start(&tenant);
    until("it has tried again", async || impostor.connections.load(Ordering::Relaxed) > 1).await;
    assert!(!impostor.has_heard(|_, _| true));

    tenant.relay.silence_open_connections();
    publish(&tenant, &new, &[successor.address]).await;
    until("the successor is found", async || successor.has_heard(|_, _| true)).await;
}

fn link_trusting(key: &CertifiedKey<KeyPair>) -> grpc::Link {
    grpc::Link {
        agent: Agent::new(crate::identity()),
        ca: tokio::sync::watch::channel(Some(key.cert.pem())).1,
        connector: Default::default(),
        token_file: "/nowhere".into(),
        resync: Default::default(),
        reload_ca: Default::default(),
        closing: CancellationToken::new(),
    }
}

#[tokio::test]
async fn a_rejected_certificate_has_the_ca_read_again() {
    let (replica, link) = (Replica::start(&certificate(), usize::MAX), link_trusting(&certificate()));
    let mut reload_ca = link.reload_ca.listen();
    tokio::spawn(link.run(vec![replica.address]));
    tokio::time::timeout(crate::PATIENCE, reload_ca.next()).await.unwrap();
}

#[tokio::test]
async fn an_agent_that_is_sent_away_comes_back_when_it_was_told_to() {
    let (listener, retry_after) = (closed_port().listen(1).unwrap(), Duration::from_secs(2));
    let link = link_trusting(&certificate());
    tokio::spawn(link.run(vec![listener.local_addr().unwrap()]));
    let (mut socket, _) = listener.accept().await.unwrap();
    let told_at = Instant::now();
    socket.write_all(busy(retry_after).as_bytes()).await.unwrap();
    tokio::time::timeout(crate::PATIENCE, listener.accept()).await.unwrap().unwrap();
    assert!(told_at.elapsed() >= retry_after / 2);
}

#[tokio::test]
async fn config_maps_carry_the_same_messages_and_mpodrs_keys() {
    let tenant = Tenant::new().await;
    let (agent, closing) = (Agent::new(tenant.identity.clone()), CancellationToken::new());
    let node = &tenant.identity.node_name;
    let (assignment_map, report_map) = (format!("assignment-{node}"), format!("report-{node}"));
    let assign = async |bytes| {
        let map = json!({"binaryData": {"assignment": ByteString(bytes)}});
        tenant.apply::<ConfigMap>(&assignment_map, map).await;
    };
    let written = async || tenant.api::<ConfigMap>().get(&report_map).await.unwrap();
    let text = async |key| written().await.data?.remove(key);
    assign(vec![0xff; 8]).await;
    tenant.apply::<ConfigMap>(&report_map, json!({})).await;
    let run =
        tokio::spawn(configmap::run(agent.clone(), tenant.client(), "192.0.2.1".into(), closing.clone()));
    until("it reports", async || text("lastChecked").await.is_some()).await;

    tenant.relay.silence_open_connections();
    let target =
        Target { uid: "uid".into(), name: "n2".into(), addresses: vec!["::1".into()], ..Target::default() };
    assign(Assignment { id: 7, targets: vec![target], ..Assignment::default() }.encode_to_vec()).await;
    let says_lost = async || text("unreachableNodesCSV").await.is_some_and(|lost| lost == "n2");
    until("it has the assignment despite a dead watch, and the unprobed target is lost", says_lost).await;

    agent.announce_shutdown();
    closing.cancel();
    run.await.unwrap();
    let report = Report::decode(written().await.binary_data.unwrap()["report"].0.as_slice()).unwrap();
    assert!(report.shutting_down && report.assignment_id == 7);
    assert_eq!(text("checkedByIP").await.unwrap(), "192.0.2.1");
    text("lastChecked").await.unwrap().parse::<jiff::Timestamp>().unwrap();
}
