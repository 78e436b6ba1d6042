//! The peer server.

use fencepost_agent::peer_server::MAX_CONNECTIONS;
use fencepost_agent::probe::http::peer_client;
use fencepost_proto::peer::{Key, LEASE_PATH};
use fencepost_proto::v1;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{serving_agent, until};

pub const KEY: [u8; 32] = [7; 32];

/// The shortest terms, so that a new witness grants after 2 s.
pub fn warding(id: u64, revocation_id: Option<u64>) -> v1::Assignment {
    let terms = Some(v1::Terms { lease_ms: if revocation_id.is_some() { 600_000 } else { 1 }, timeout_s: 0 });
    let ward = v1::Ward {
        holder_uid: "node".into(),
        generation: 1,
        terms,
        key: KEY.into(),
        revocation_id,
        disarmed: false,
    };
    v1::Assignment { id, wards: vec![ward], ..v1::Assignment::default() }
}

pub async fn post(port: u16, body: Vec<u8>) -> reqwest::Response {
    let url = format!("http://127.0.0.1:{port}{LEASE_PATH}");
    peer_client().unwrap().post(url).body(body).send().await.unwrap()
}

#[tokio::test]
async fn a_witness_grants_its_ward_once_a_request_and_not_after_a_promise() {
    let (agent, port) = serving_agent();
    let key = Key::new(&KEY).unwrap();
    let request = |at| key.request(&"node".into(), 1, at);
    let status = async |request: v1::LeaseRequest| post(port, request.encode_to_vec()).await.status();
    agent.assign(&warding(1, None));
    until("it grants", async || status(request(1)).await == 200).await;
    assert_eq!(status(request(1)).await, 403, "a replay");
    let forged = Key::new(&[8; 32]).unwrap().request(&"node".into(), 1, u64::MAX);
    assert_eq!(status(forged).await, 403, "a forgery");

    let grant = post(port, request(2).encode_to_vec()).await.bytes().await.unwrap();
    assert!(key.made_grant(&v1::LeaseGrant::decode(grant).unwrap(), &request(2)));

    agent.assign(&warding(2, Some(9)));
    agent.assign(&warding(3, None));
    assert_eq!(agent.report().promises[0].revocation_id, 9);
    assert_eq!(status(request(3)).await, 403, "after a promise");
}

#[tokio::test]
async fn a_bad_body_is_refused() {
    let (_, port) = serving_agent();
    assert_eq!(post(port, vec![0xff; 16]).await.status(), 400);
    assert_eq!(post(port, vec![0; 2_000]).await.status(), 413);
}

#[tokio::test]
async fn idle_connections_make_way_for_a_probe() {
    let (_, port) = serving_agent();
    let mut idle = vec![];
    for _ in 0..MAX_CONNECTIONS {
        idle.push(TcpStream::connect(("127.0.0.1", port)).await.unwrap());
    }
    let health = peer_client().unwrap().get(format!("http://127.0.0.1:{port}/healthz")).send().await;
    assert_eq!(health.unwrap().status(), 200);
    assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
    assert!(idle[1].try_read(&mut [0]).is_err(), "only the oldest is closed");
}

#[tokio::test]
async fn a_flood_from_one_address_closes_no_connection_of_another() {
    let (_, port) = serving_agent();
    let mut observer = TcpStream::connect(("::1", port)).await.unwrap();
    let mut flood = vec![];
    for _ in 0..MAX_CONNECTIONS {
        flood.push(TcpStream::connect(("127.0.0.1", port)).await.unwrap());
    }
    assert_eq!(flood[0].read(&mut [0]).await.unwrap(), 0);
    observer.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").await.unwrap();
    assert_eq!(observer.read_u8().await.unwrap(), b'H');
}
