//! The gRPC transport: one stream from each agent to each replica.
//!
//! A connection comes through the `listener`, shows a `pass` or has its token reviewed, takes a permit from its node's
//! `stream_limit`, and becomes a `session`.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use aws_lc_rs::hmac;
use fencepost_proto::admission::PASS_HEADER;
use fencepost_proto::v1::intake_server::Intake;
use fencepost_proto::{abridged, v1};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{oneshot, watch};
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Request, Response, Status, Streaming};

use super::listener::{self, Connection, Turns};
use super::pass::Pass;
use super::reviews::Reviews;
use super::session::{Directives, Session};
use super::stream_limit::StreamLimiter;
use super::{auth, tls};
use crate::index::Dropped;
use crate::net;
use crate::replica::Replica;

/// Waking the thread costs more than reading a report, so reports that come this close together are read together.
const LEAST_BETWEEN_POLLS: Duration = Duration::from_millis(4);

/// Connections have a thread of their own, so that the leader's Lease and the verdicts never queue behind them.
pub async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    let listener = net::listen(replica.config.intake_port).await?.into_std()?;
    let ((acceptors, acceptor), (pass_keys, pass_key)) = (watch::channel(None), watch::channel(None));
    let (reviews, stream_limit) = (Reviews::new(replica.client.clone()), StreamLimiter::default());
    let shared = Arc::new(Shared { replica: replica.clone(), reviews, pass_key, stream_limit });
    let delayed = replica.clone();
    let turns = Turns::new(move |delay| delayed.index().cluster.hold_up_agents(delayed.clock.mono() + delay));

    let (failed, failure) = oneshot::channel();
    let serve = async move {
        let service = |connection| Service { shared: shared.clone(), connection };
        Ok(listener::serve(TcpListener::from_std(listener)?, acceptor, turns, service).await)
    };
    let serve = move || drop(failed.send(runtime().and_then(|runtime| runtime.block_on(serve))));
    thread::Builder::new().name("intake".into()).spawn(serve)?;
    tokio::select! {
        never = tls::keep_current(&replica, acceptors, pass_keys) => match never {},
        ended = failure => {
            let Err(error) = ended.context("the intake's thread has stopped")?;
            bail!("cannot serve the intake: {error}")
        }
    }
}

fn runtime() -> std::io::Result<Runtime> {
    let polled_at = Mutex::new(Instant::now());
    let pause = move || {
        let mut polled_at = polled_at.lock();
        thread::sleep(LEAST_BETWEEN_POLLS.saturating_sub(polled_at.elapsed()));
        *polled_at = Instant::now();
    };
    Builder::new_current_thread().enable_all().on_thread_park(pause).build()
}

struct Shared {
    replica: Arc<Replica>,
    reviews: Arc<Reviews>,
    pass_key: watch::Receiver<Option<hmac::Key>>,
    stream_limit: StreamLimiter,
}

struct Service {
    shared: Arc<Shared>,
    connection: Connection,
}

#[tonic::async_trait]
impl Intake for Service {
    type ConnectStream = Directives;

    async fn connect(
        &self,
        request: Request<Streaming<v1::Report>>,
    ) -> Result<Response<Self::ConnectStream>, Status> {
        let Shared { replica, pass_key, stream_limit, .. } = &*self.shared;
        let (metadata, _, reports) = request.into_parts();
        let call = self.connection.call();
        let call = call.ok_or_else(|| Status::resource_exhausted("a connection carries one call"))?;
        let pass = self.shared.authenticate(&metadata).await.inspect_err(|status| {
            if status.code() != Code::Unavailable {
                replica.index().drop_report("an unknown caller", Dropped::Forged, status.message());
            }
        })?;
        let mut permit = stream_limit.acquire(&pass.agent.node);
        call.admit();

        let lasts = pass.left(replica.clock.wall());
        let (session, directives) = Session::new(replica.clone(), pass.agent.clone());
        tokio::spawn(async move {
            session.run(reports, permit.replaced(), lasts).await;
            drop(call);
        });
        let mut response = Response::new(directives);
        response.metadata_mut().insert(abridged::HEADER, MetadataValue::from_static("1"));
        if let Some(key) = &*pass_key.borrow() {
            let mut sealed = MetadataValue::from_bytes(&pass.seal(key));
            sealed.set_sensitive(true);
            response.metadata_mut().insert_bin(PASS_HEADER, sealed);
        }
        Ok(response)
    }
}

impl Shared {
    async fn authenticate(&self, metadata: &MetadataMap) -> Result<Pass, Status> {
        let (token, clock) = (auth::bearer(metadata)?, &self.replica.clock);
        let shown = metadata.get_bin(PASS_HEADER).and_then(|sealed| {
            Pass::open(&sealed.to_bytes().ok()?, self.pass_key.borrow().as_ref()?, clock.wall())
        });
        match shown {
            Some(pass) => Ok(pass),
            None => Ok(Pass::after_review(self.reviews.authenticate(token).await?, clock.wall())),
        }
    }
}
