//! The agent's port: `/healthz` for peers and the kubelet, leases for wards, and `/metrics`. It needs nobody else.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use fencepost_core::connection_limit::ConnectionLimit;
use fencepost_proto::peer::{LEASE_PATH, MAX_BODY_BYTES};
use fencepost_proto::v1::LeaseRequest;
use fencepost_telemetry::Page;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prost::Message;
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use crate::{Agent, metrics};

pub const HEALTH_PATH: &str = "/healthz";
/// Names the node in the answer to a health check.
pub const NODE_HEADER: &str = "fencepost-node";
pub const MAX_CONNECTIONS: usize = 256;
/// How long a connection may take to send its next request's head.
pub const IDLE_LIMIT: Duration = Duration::from_secs(10);
const BODY_DEADLINE: Duration = Duration::from_secs(2);
/// The least that hyper accepts.
const MAX_HEAD_BYTES: usize = 8192;

/// Listens on every address of both families, or of IPv4 on a machine without IPv6.
pub fn listen(port: u16) -> io::Result<TcpListener> {
    let bind = |socket: TcpSocket, address: SocketAddr| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(MAX_CONNECTIONS as u32)
    };
    let dual_stack = TcpSocket::new_v6().and_then(|socket| {
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
        bind(socket, (Ipv6Addr::UNSPECIFIED, port).into())
    });
    dual_stack.or_else(|_| bind(TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, port).into()))
}

pub async fn serve(listener: TcpListener, agent: Arc<Agent>) {
    let routes = Router::new().route(HEALTH_PATH, get(health)).route(LEASE_PATH, post(lease));
    let routes = routes.route("/metrics", get(scrape).with_state((agent.clone(), Arc::default())));
    let service = TowerToHyperService::new(routes.with_state(agent));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT).max_buf_size(MAX_HEAD_BYTES);

    let mut connections = ConnectionLimit::<AbortOnDropHandle<_>>::of_at_most(MAX_CONNECTIONS);
    loop {
        match listener.accept().await {
            Ok((stream, from)) => {
                connections.retain(|connection| !connection.is_finished());
                let connection = http.serve_connection(TokioIo::new(stream), service.clone());
                // Refusing the new connection would let idle connections make this node look dead.
                connections.join(from.ip(), AbortOnDropHandle::new(tokio::spawn(connection)));
            }
            Err(error) => {
                warn!(%error, "cannot accept a peer's connection");
                connections.displace();
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// It has no body, so a prober can keep its connection without reading one.
async fn health(State(agent): State<Arc<Agent>>) -> impl IntoResponse {
    [(NODE_HEADER, agent.identity.node_name.clone())]
}

async fn scrape(State((agent, page)): State<(Arc<Agent>, Arc<Page>)>) -> Response {
    page.serve(async { metrics::gather(&agent) }).await
}

async fn lease(State(agent): State<Arc<Agent>>, body: Body) -> Result<Vec<u8>, StatusCode> {
    let body = timeout(BODY_DEADLINE, to_bytes(body, MAX_BODY_BYTES)).await;
    let body = body.map_err(|_| StatusCode::REQUEST_TIMEOUT)?.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
    let request = LeaseRequest::decode(body).map_err(|_| StatusCode::BAD_REQUEST)?;
    let grant = agent.witness.answer(&request).map_err(|refusal| {
        debug!(holder = ?request.holder_uid, %refusal, "refused a lease");
        StatusCode::FORBIDDEN
    })?;
    Ok(grant.encode_to_vec())
}
