//! When the watchdog is closed. A plain file stands in for it and keeps what was written. It takes no
//! timeout, but an Armed generation is fed and closed by the same rules all the same.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::routing::post;
use fencepost_agent::probe::http::peer_client;
use fencepost_agent::watchdog::{Device, Watchdog};
use fencepost_agent::{Agent, shut_down};
use fencepost_core::watchdog::ArmingPhase::{Armed, Disarmed};
use fencepost_core::watchdog::agent::PodState;
use fencepost_proto::peer::{Key, LEASE_PATH};
use fencepost_proto::v1;
use prost::Message;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use crate::cluster::Tenant;
use crate::peers::{KEY, warding};
use crate::{serving_agent, until};

struct Node {
    agent: Arc<Agent>,
    watchdog: Arc<Watchdog>,
    device: NamedTempFile,
}

fn armed(tenant: &Tenant) -> v1::Arming {
    let (node_uid, boot_id, pod_uid) = ("node".into(), "boot".into(), tenant.identity.pod.to_string());
    let terms = Some(v1::Terms { lease_ms: 600_000, timeout_s: 3 });
    v1::Arming { node_uid, generation: 1, boot_id, pod_uid, armed: true, terms, witnesses: vec![] }
}

/// With one witness, and a lease that is short enough to need it.
fn witnessed(tenant: &Tenant, addresses: &[&str], key: &[u8]) -> v1::Arming {
    let addresses = addresses.iter().map(ToString::to_string).collect();
    let witness = v1::Witness { uid: "witness".into(), addresses, key: key.into() };
    let terms = Some(v1::Terms { lease_ms: 2_000, timeout_s: 3 });
    v1::Arming { witnesses: vec![witness], terms, ..armed(tenant) }
}

impl Node {
    async fn start(tenant: &Tenant, witness_port: u16) -> Self {
        let (agent, device) = (Agent::new(tenant.identity.clone()), NamedTempFile::new().unwrap());
        let driver = Device::new(device.path().into(), "/nowhere".into());
        let watchdog = Watchdog::start(driver, tenant.identity.clone(), agent.changes.clone()).unwrap();
        watchdog.connect(peer_client().unwrap(), witness_port, tenant.reader()).await;
        agent.attach(watchdog.clone());
        Self { agent, watchdog, device }
    }

    async fn holding(tenant: &Tenant) -> Self {
        let node = Self::start(tenant, 0).await;
        node.assign(1, Some(armed(tenant)));
        until("it has read its record", async || node.watchdog.report().wants_lease).await;
        let grant = v1::Grant { asked_at_us: node.agent.report().uptime_us };
        node.agent.apply_directive(v1::Directive { kind: Some(v1::directive::Kind::Grant(grant)) });
        node.is_petted().await;
        node
    }

    fn assign(&self, id: u64, arming: Option<v1::Arming>) {
        self.agent.assign(&v1::Assignment { id, arming, ..v1::Assignment::default() });
    }

    fn written(&self) -> Vec<u8> {
        std::fs::read(&self.device).unwrap()
    }

    fn is_closed(&self) -> bool {
        self.written().contains(&b'V')
    }

    async fn is_petted(&self) {
        let before = self.written().len();
        until("it is petted", async || self.written().len() > before).await;
        assert!(!self.is_closed());
    }
}

#[tokio::test]
async fn a_withdrawn_generation_is_fed_until_the_api_agrees() {
    let tenant = Tenant::new().await;
    let node = Node::holding(&tenant).await;
    node.assign(2, None);
    for _ in 0..3 {
        let replies = tenant.relay.replies();
        until("the API is read again", async || tenant.relay.replies() > replies).await;
        node.is_petted().await;
    }
    assert!(node.agent.report().watchdog.unwrap().wants_lease);

    tenant.record(1, Disarmed).await;
    until("it is closed", async || node.is_closed()).await;
}

async fn closes_and_reports_no_shutdown_after(event: impl AsyncFnOnce(&Tenant)) {
    let tenant = Tenant::new().await;
    let node = Node::holding(&tenant).await;
    event(&tenant).await;
    assert_ne!(shut_down(&node.agent, Some(&node.watchdog), tenant.reader()).await, PodState::Active);
    assert!(node.is_closed() && !node.agent.report().shutting_down);
}

#[tokio::test]
async fn an_upgrade_closes_the_device() {
    closes_and_reports_no_shutdown_after(Tenant::terminate_pod).await;
}

#[tokio::test]
async fn an_uninstall_closes_the_device() {
    closes_and_reports_no_shutdown_after(Tenant::lose_rights).await;
}

#[tokio::test]
async fn a_shutdown_is_reported_and_the_device_is_fed_until_the_leader_disarms_it() {
    let tenant = Tenant::new().await;
    let node = Node::holding(&tenant).await;
    let leader = async {
        until("the shutdown is reported", async || node.agent.report().shutting_down).await;
        node.is_petted().await;
        tenant.record(1, Disarmed).await;
    };
    let (pod, ()) = tokio::join!(shut_down(&node.agent, Some(&node.watchdog), tenant.reader()), leader);
    assert!(pod == PodState::Active && node.is_closed());
}

#[tokio::test]
async fn a_restarted_agent_stops_the_timer_of_its_own_disarmed_record() {
    let tenant = Tenant::new().await;
    tenant.record(1, Disarmed).await;
    let node = Node::start(&tenant, 0).await;
    until("it is closed", async || node.is_closed()).await;
}

#[tokio::test]
async fn a_restarted_agent_takes_up_only_the_generation_on_record() {
    let tenant = Tenant::new().await;
    tenant.record(2, Armed).await;
    let node = Node::start(&tenant, 0).await;
    node.assign(1, Some(armed(&tenant)));
    assert!(!node.watchdog.report().wants_lease);
    node.assign(2, Some(v1::Arming { generation: 2, ..armed(&tenant) }));
    until("it takes that one up", async || node.watchdog.report().wants_lease).await;
}

#[tokio::test]
async fn a_generation_for_another_boot_or_pod_is_ignored() {
    let tenant = Tenant::new().await;
    let node = Node::start(&tenant, 0).await;
    let idle = Some(v1::Watchdog { timeouts_to_reset: 1, ..v1::Watchdog::default() });
    node.assign(1, Some(v1::Arming { boot_id: "other".into(), ..armed(&tenant) }));
    assert_eq!(node.agent.report().watchdog, idle);
    node.assign(2, Some(v1::Arming { pod_uid: "other".into(), ..armed(&tenant) }));
    assert_eq!(node.agent.report().watchdog, idle);
}

#[tokio::test]
async fn a_witness_alone_keeps_the_device_fed() {
    let (tenant, (witness, port)) = (Tenant::new().await, serving_agent());
    witness.assign(&warding(1, None));
    let node = Node::start(&tenant, port).await;
    node.assign(1, Some(witnessed(&tenant, &["nonsense", "::1", "127.0.0.1"], &KEY)));
    node.is_petted().await;
}

#[tokio::test]
async fn a_holder_and_its_witness_keep_the_key_that_the_leader_has_lost() {
    let (tenant, (witness, port)) = (Tenant::new().await, serving_agent());
    let node = Node::start(&tenant, port).await;
    for (id, key) in [(1, KEY.to_vec()), (2, Vec::new())] {
        let mut assignment = warding(id, None);
        assignment.wards[0].key.clone_from(&key);
        witness.assign(&assignment);
        node.assign(id, Some(witnessed(&tenant, &["127.0.0.1"], &key)));
    }
    node.is_petted().await;
}

#[tokio::test]
async fn a_replayed_grant_feeds_nothing() {
    const REPLAYS: usize = 5;
    let (tenant, key) = (Tenant::new().await, Key::new(&KEY).unwrap());
    let (asked, mut requests) = mpsc::unbounded_channel();
    let relay = async move |body: Bytes| {
        let (answer, grant) = oneshot::channel::<v1::LeaseGrant>();
        let _ = asked.send((v1::LeaseRequest::decode(body).unwrap(), answer));
        grant.await.unwrap_or_default().encode_to_vec()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let node = Node::start(&tenant, listener.local_addr().unwrap().port()).await;
    tokio::spawn(axum::serve(listener, Router::new().route(LEASE_PATH, post(relay))).into_future());
    node.assign(1, Some(witnessed(&tenant, &["127.0.0.1"], &KEY)));

    // The true grant of the first request is held back, and answers each of the next.
    let recorded = key.grant(&requests.recv().await.unwrap().0);
    for _ in 0..REPLAYS {
        let _ = requests.recv().await.unwrap().1.send(recorded.clone());
    }
    assert_eq!(node.written(), b"");

    tokio::spawn(async move {
        while let Some((request, answer)) = requests.recv().await {
            let _ = answer.send(key.grant(&request));
        }
    });
    node.is_petted().await;
}
