//! The gRPC transport: one stream from each agent to each replica.
//!
//! A connection comes through the `listener`, has its token reviewed, takes a permit from its node's `stream_limit`, and
//! becomes a `session`.

use std::sync::Arc;
use std::time::Duration;

use fencepost_proto::v1;
use fencepost_proto::v1::intake_server::Intake;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Response, Status, Streaming};

use super::auth::{self, Agent};
use super::listener::{self, Connection};
use super::session::{Directives, Session};
use super::stream_limit::StreamLimiter;
use super::tls;
use crate::index::Dropped;
use crate::net;
use crate::replica::Replica;

/// Anyone can ask for a review, and the API server must still have time for the leader's Lease. There is no limit
/// per second: it would delay the last agents of a large cluster that reconnects.
const REVIEWS_AT_ONCE: usize = 32;
/// An agent gives up after this long.
const REVIEW_WAIT: Duration = Duration::from_secs(10);

pub async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    let listener = net::listen(replica.config.intake_port).await?;
    let (acceptors, acceptor) = watch::channel(None);
    let (reviews, stream_limit) = (Arc::new(Semaphore::new(REVIEWS_AT_ONCE)), StreamLimiter::default());
    let service = |connection| Service {
        replica: replica.clone(),
        reviews: reviews.clone(),
        stream_limit: stream_limit.clone(),
        connection,
    };
    tokio::select! {
        never = listener::serve(listener, acceptor, service) => match never {},
        never = tls::keep_current(&replica, acceptors) => match never {},
    }
}

struct Service {
    replica: Arc<Replica>,
    reviews: Arc<Semaphore>,
    stream_limit: StreamLimiter,
    connection: Connection,
}

#[tonic::async_trait]
impl Intake for Service {
    type ConnectStream = Directives;

    async fn connect(
        &self,
        request: Request<Streaming<v1::Report>>,
    ) -> Result<Response<Self::ConnectStream>, Status> {
        let (metadata, _, reports) = request.into_parts();
        let call = self.connection.call();
        let call = call.ok_or_else(|| Status::resource_exhausted("a connection carries one call"))?;
        let agent = self.authenticate(&metadata).await.inspect_err(|status| {
            if status.code() != Code::Unavailable {
                self.replica.index().drop_report("an unknown caller", Dropped::Forged, status.message());
            }
        })?;
        let mut permit = self.stream_limit.acquire(&agent.node);
        call.admit();

        let (session, directives) = Session::new(self.replica.clone(), agent);
        tokio::spawn(async move {
            session.run(reports, permit.replaced()).await;
            drop(call);
        });
        Ok(Response::new(directives))
    }
}

impl Service {
    async fn authenticate(&self, metadata: &MetadataMap) -> Result<Agent, Status> {
        let token = auth::bearer(metadata)?;
        let permit = timeout(REVIEW_WAIT, self.reviews.acquire()).await;
        let _permit = permit.map_err(|_| Status::unavailable("too many agents are connecting"))?;
        Agent::authenticate(&self.replica.client, token).await
    }
}
