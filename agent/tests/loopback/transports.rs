//! Reports and Assignments, over both transports.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use fencepost_agent::Agent;
use fencepost_agent::transport::{configmap, grpc};
use fencepost_proto::names::AGGREGATOR;
use fencepost_proto::v1::intake_server::{Intake, IntakeServer};
use fencepost_proto::v1::{Assignment, Directive, Report, Target, directive};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::ByteString;
use prost::Message;
use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use serde_json::{Value, from_value, json};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};

use crate::api::Api;
use crate::probes::closed_port;
use crate::{identity, until};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

/// Answers every report with the same Assignment, and ends each stream after `reports_per_stream`.
#[derive(Clone)]
struct Replica {
    address: SocketAddr,
    reports_per_stream: usize,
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
        let replica =
            Self { address: incoming.local_addr().unwrap(), reports_per_stream, heard: Arc::default() };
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

fn publish(api: &Api, key: &CertifiedKey<KeyPair>, replicas: &[SocketAddr]) {
    api.set(&format!("{CONFIG_MAPS}/fencepost-ca"), 200, json!({"data": {"ca.crt": key.cert.pem()}}));
    let slice = |at: &SocketAddr| {
        json!({
            "metadata": {"name": at}, "addressType": "IPv4", "ports": [{"name": "intake", "port": at.port()}],
            "endpoints": [{"addresses": [at.ip()], "targetRef": {"uid": at}}],
        })
    };
    api.set(SLICES, 200, list(replicas.iter().map(slice).collect()));
}

fn list(items: Vec<Value>) -> Value {
    json!({"metadata": {"resourceVersion": "1"}, "items": items})
}

fn stream_to(api: &Api) -> (Arc<Agent>, CancellationToken, JoinHandle<()>) {
    let (agent, closing) = (Agent::new(identity()), CancellationToken::new());
    let run = tokio::spawn(grpc::run(agent.clone(), api.client(), api.token.path().into(), closing.clone()));
    (agent, closing, run)
}

#[tokio::test]
async fn every_live_replica_hears_reports_down_to_the_last() {
    let (api, key, mute) = (Api::start().await, certificate(), closed_port().listen(1).unwrap());
    let replicas = [(); 2].map(|()| Replica::start(&key, usize::MAX));
    publish(&api, &key, &[mute.local_addr().unwrap(), replicas[0].address, replicas[1].address]);
    let (agent, closing, run) = stream_to(&api);
    for replica in &replicas {
        until("the assignment is in force", async || {
            replica.has_heard(|_, report| report.assignment_id == 7)
        })
        .await;
    }

    agent.announce_shutdown();
    closing.cancel();
    run.await.unwrap();
    for replica in &replicas {
        assert!(replica.has_heard(|_, report| report.shutting_down));
        assert!(replica.heard.lock().unwrap().is_sorted_by(|(_, a), (_, b)| a.sequence < b.sequence));
    }
}

#[tokio::test]
async fn a_stream_is_opened_again_with_the_new_token_while_the_api_is_away() {
    let (api, key) = (Api::start().await, certificate());
    let replica = Replica::start(&key, 2);
    publish(&api, &key, &[replica.address]);
    stream_to(&api);
    until("it is heard", async || replica.has_heard(|_, _| true)).await;

    api.set(SLICES, 500, "away");
    api.set(&format!("{CONFIG_MAPS}/fencepost-ca"), 500, "away");
    let reads = api.reads(SLICES);
    until("a list has failed", async || api.reads(SLICES) > reads).await;
    std::fs::write(&api.token, "renewed\n").unwrap();
    until("the new token is used", async || replica.has_heard(|bearer, _| bearer == "Bearer renewed")).await;
}

#[tokio::test]
async fn an_untrusted_replica_hears_nothing_and_a_new_one_is_found_despite_a_dead_watch() {
    let (api, [old, new]) = (Api::start().await, [(); 2].map(|()| certificate()));
    let [impostor, successor] = [(); 2].map(|()| Replica::start(&new, usize::MAX));
    publish(&api, &old, &[impostor.address]);
    stream_to(&api);
    until("it doubts its list", async || api.reads(SLICES) > 1).await;
    assert!(!impostor.has_heard(|_, _| true));

    publish(&api, &new, &[successor.address]);
    until("the successor is found", async || successor.has_heard(|_, _| true)).await;
}

#[tokio::test]
async fn config_maps_carry_the_same_messages_and_mpodrs_keys() {
    let (api, agent, closing) = (Api::start().await, Agent::new(identity()), CancellationToken::new());
    let report_map = format!("{CONFIG_MAPS}/report-n1");
    let assign = |bytes| {
        let map =
            json!({"metadata": {"name": "assignment-n1"}, "binaryData": {"assignment": ByteString(bytes)}});
        api.set(CONFIG_MAPS, 200, list(vec![map]));
    };
    let last_report = || {
        let ByteString(bytes) = from_value(api.last_patch()?["binaryData"]["report"].take()).unwrap();
        Some(Report::decode(bytes.as_slice()).unwrap())
    };
    assign(vec![0xff; 8]);
    api.set(&report_map, 500, "away");
    let run = tokio::spawn(configmap::run(agent.clone(), api.client(), "192.0.2.1".into(), closing.clone()));
    until("it has listed", async || api.reads(CONFIG_MAPS) > 0).await;

    let target =
        Target { uid: "uid".into(), name: "n2".into(), addresses: vec!["::1".into()], ..Target::default() };
    assign(Assignment { id: 7, targets: vec![target], ..Assignment::default() }.encode_to_vec());
    until("failing writes make it list again", async || agent.report().assignment_id == 7).await;
    api.set(&report_map, 200, "{}");
    let says_lost = |patch: Value| patch["data"]["unreachableNodesCSV"] == "n2";
    until("the unprobed target is lost", async || api.last_patch().is_some_and(says_lost)).await;

    agent.announce_shutdown();
    closing.cancel();
    run.await.unwrap();
    assert!(last_report().is_some_and(|report| report.shutting_down && report.assignment_id == 7));
    let data = api.last_patch().unwrap()["data"].take();
    assert_eq!(data["checkedByIP"], "192.0.2.1");
    data["lastChecked"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
}
