//! Answered, refused and silent.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use fencepost_agent::Agent;
use fencepost_agent::probe::Prober;
use fencepost_agent::probe::http::{Http, Outcome, peer_client};
use fencepost_agent::probe::icmp::Icmp;
use fencepost_proto::v1;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::sleep;

use crate::{PATIENCE, identity, serving_agent, until};

const BRIEFLY: Duration = Duration::from_millis(200);

async fn probe(address: SocketAddr, deadline: Duration) -> Outcome {
    Http(peer_client().unwrap()).probe("n1", address, deadline).await
}

/// A port that is ours, and on which nothing listens.
pub fn closed_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

/// The kernel completes connections until the queue is full, and no process accepts them.
fn frozen() -> TcpListener {
    closed_port().listen(1).unwrap()
}

/// Reads each request, and then hands the connection to `respond`.
fn server<F: Future<Output = ()> + Send + 'static>(respond: fn(TcpStream) -> F) -> SocketAddr {
    let listener = closed_port().listen(64).unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            if stream.read(&mut [0; 1024]).await.is_ok() {
                tokio::spawn(respond(stream));
            }
        }
    });
    address
}

fn observer(agent_port: u16, kubelet_port: u16, addresses: &[&str]) -> Arc<Agent> {
    let agent = Agent::new(identity());
    let http = Http(peer_client().unwrap());
    tokio::spawn(Prober { sightings: agent.sightings.clone(), icmp: Icmp::open(), http, agent_port }.run());
    let target = v1::Target {
        uid: "target".into(),
        name: "n2".into(),
        addresses: addresses.iter().map(ToString::to_string).collect(),
        kubelet_port: kubelet_port.into(),
        probe_interval_ms: 100,
        http_interval_ms: 800,
    };
    agent.assign(&v1::Assignment { id: 1, targets: vec![target], ..v1::Assignment::default() });
    agent
}

fn sighting(observer: &Agent) -> v1::Sighting {
    observer.report().sightings.remove(0)
}

#[tokio::test]
async fn an_agent_answers_both_probes_in_both_families() {
    let (icmp, (_, port)) = (Icmp::open(), serving_agent());
    for ip in ["127.0.0.1", "::1"].map(|ip| ip.parse().unwrap()) {
        assert!(icmp.reaches(ip, PATIENCE).await, "{ip}");
        assert_eq!(probe(SocketAddr::new(ip, port), PATIENCE).await, Outcome::Answered, "{ip}");
    }
}

#[tokio::test]
async fn a_closed_port_refuses() {
    let port = closed_port();
    assert_eq!(probe(port.local_addr().unwrap(), PATIENCE).await, Outcome::Refused);
}

#[tokio::test]
async fn whatever_a_process_does_is_an_answer() {
    async fn say(mut stream: TcpStream, bytes: &[u8]) {
        stream.write_all(bytes).await.unwrap();
        sleep(PATIENCE * 2).await;
    }
    for address in [
        server(|stream| say(stream, b"HTTP/1.0 400 Bad Request\r\n\r\nan endless body")),
        server(|stream| say(stream, b"HTTP/1.1 302 Found\r\nlocation: /elsewhere\r\n\r\n")),
        server(|stream| say(stream, b"\x15\x03\x03\x00\x02\x02\x32")),
        server(|stream| async { drop(stream) }),
    ] {
        assert_eq!(probe(address, PATIENCE).await, Outcome::Answered);
    }
}

#[tokio::test]
async fn a_frozen_node_stays_silent_when_its_queue_fills_or_it_resets_connections() {
    let node = frozen();
    for _ in 0..5 {
        assert_eq!(probe(node.local_addr().unwrap(), BRIEFLY).await, Outcome::Silent);
    }
    let resets = server(|stream| async move { stream.set_zero_linger().unwrap() });
    assert_eq!(probe(resets, PATIENCE).await, Outcome::Silent);
}

#[tokio::test]
async fn a_frozen_node_is_seen_by_icmp_alone() {
    let node = frozen();
    let port = node.local_addr().unwrap().port();
    let observer = observer(port, port, &["127.0.0.1"]);
    until("it has been watched for a while", async || sighting(&observer).watched_for_ms > 600).await;
    let seen = sighting(&observer);
    assert!(seen.icmp_unanswered_ms.is_some() && seen.http_unanswered_ms.is_none(), "{seen:?}");
}

#[tokio::test]
async fn the_kubelet_answers_for_a_silent_agent() {
    let (agent, kubelet) = (frozen(), server(|stream| async { drop(stream) }));
    let observer = observer(agent.local_addr().unwrap().port(), kubelet.port(), &["127.0.0.1"]);
    until("HTTP reaches it", async || sighting(&observer).http_unanswered_ms.is_some()).await;
    until("the agent is reported silent", async || observer.report().silent_agents == ["target"]).await;
}

#[tokio::test]
async fn another_node_that_has_taken_the_address_answers_no_probe_for_the_target() {
    let ((_, other_agent), kubelet) = (serving_agent(), server(|stream| async { drop(stream) }));
    let observer = observer(other_agent, kubelet.port(), &["127.0.0.1"]);
    until("it is lost", async || {
        let seen = sighting(&observer);
        let answers = [seen.icmp_unanswered_ms, seen.http_unanswered_ms];
        seen.displaced && seen.watched_for_ms > 1_000 && answers.into_iter().flatten().all(|age| age > 1_000)
    })
    .await;
}

#[tokio::test]
async fn a_dead_or_bad_address_hides_no_live_one() {
    let dead = frozen();
    let port = dead.local_addr().unwrap().port();
    let observer = observer(port, 0, &["nonsense", "127.0.0.1", "::1"]);
    until("HTTP reaches it", async || sighting(&observer).http_unanswered_ms.is_some()).await;
}

#[tokio::test]
async fn an_answer_counts_although_later_probes_have_begun() {
    let slow = server(|stream| async {
        sleep(BRIEFLY * 2).await;
        drop(stream);
    });
    let observer = observer(slow.port(), 0, &["127.0.0.1"]);
    until("HTTP reaches it", async || sighting(&observer).http_unanswered_ms.is_some()).await;
}

#[tokio::test]
async fn a_target_that_answers_its_echoes_is_seldom_asked_by_http() {
    let answers = server(|stream| async { drop(stream) });
    let url = serve_metrics(observer(answers.port(), 0, &["127.0.0.1"])).await;
    until("HTTP has been repeated, in fewer than half of the rounds", async || {
        let page = peer_client().unwrap().get(&url).send().await.unwrap().text().await.unwrap();
        let [icmp, http] = ["ICMP", "HTTP"].map(|probe| counted(&page, "probes", probe));
        http > 1 && icmp > 2 * http
    })
    .await;
}

async fn serve_metrics(agent: Arc<Agent>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/metrics", listener.local_addr().unwrap());
    tokio::spawn(fencepost_agent::peer_server::serve(listener, agent));
    url
}

fn counted(page: &str, name: &str, probe: &str) -> u32 {
    let series = format!(r#"fencepost_agent_{name}_total{{node="n1",probe="{probe}",family="IPv4"}} "#);
    page.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok()).unwrap_or(0)
}

#[tokio::test]
async fn the_kubelets_answers_hide_no_loss_from_the_metrics() {
    let (agent, kubelet) = (frozen(), server(|stream| async { drop(stream) }));
    let observer = observer(agent.local_addr().unwrap().port(), kubelet.port(), &["127.0.0.1"]);
    let url = serve_metrics(observer).await;

    until("ICMP has been answered, and every HTTP probe lost", async || {
        let page = peer_client().unwrap().get(&url).send().await.unwrap().text().await.unwrap();
        let count = |name, probe| counted(&page, name, probe);
        count("probes_lost", "ICMP") < count("probes", "ICMP")
            && count("probes", "HTTP") > 0
            && count("probes_lost", "HTTP") == count("probes", "HTTP")
    })
    .await;
}
