//! One port-forward that carries every request for the page, and moves when its replica is lost or does not lead.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::response::Response;
use fencepost_proto::core::time::backoff;
use fencepost_proto::web::LEADS;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tonic::transport::Channel;
use tower::ServiceExt;

use crate::aggregator::{Aggregator, within};
use crate::cluster::{Cluster, root_cause};
use crate::output::note;

const PAGE_DEADLINE: Duration = Duration::from_secs(5);
const LARGEST_PAGE: usize = 16 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Tunnel {
    /// The replica in use, or why there is none.
    replica: watch::Sender<Result<Replica, String>>,
    recheck: Notify,
}

#[derive(Clone)]
struct Replica {
    pod: String,
    leads: bool,
    channel: Channel,
}

impl Tunnel {
    pub async fn open(cluster: &Cluster) -> Result<Self> {
        Ok(Self { replica: watch::Sender::new(Ok(Replica::find(cluster).await?)), recheck: Notify::new() })
    }

    pub async fn get(&self, path: &str) -> Result<Response> {
        let replica = self.replica.borrow().clone();
        let answer = async { replica.map_err(anyhow::Error::msg)?.get(path).await }.await;
        if answer.as_ref().map_or(true, is_from_follower) {
            self.recheck.notify_waiters();
        }
        answer
    }

    /// Looks for the leader only after a request has failed or reached a follower, so an idle page costs nothing.
    pub async fn follow_leader(&self, cluster: &Cluster) -> Infallible {
        let mut misses = 0;
        loop {
            self.recheck.notified().await;
            let found = Replica::find(cluster).await.map_err(|why| format!("{why:#}"));
            let before = self.replica.send_replace(found.clone());
            match (&before, &found) {
                (Ok(_), Err(why)) => note(format!("Lost the aggregator ({why}). Reconnecting.")),
                (Ok(old), Ok(new)) if old.pod == new.pod => {}
                (_, Ok(new)) => note(format!("The page now comes from {}.", new.pod)),
                (Err(_), Err(_)) => {}
            }
            misses = if found.is_ok_and(|replica| replica.leads) { 0 } else { misses + 1 };
            sleep(backoff(misses, SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }
}

impl Replica {
    async fn find(cluster: &Cluster) -> Result<Self> {
        let Aggregator { channel, overview, .. } = Aggregator::connect(cluster).await?;
        Ok(Self { leads: overview.leader == overview.replica, pod: overview.replica, channel })
    }

    /// Nothing of the browser's request but its path is passed on. Other servers on localhost share its cookies.
    async fn get(&self, path: &str) -> Result<Response> {
        let request = Request::get(path).body(tonic::body::Body::empty())?;
        let exchange = async {
            let answer = self.channel.clone().oneshot(request).await;
            let (head, body) = answer.map_err(|error| anyhow!(root_cause(&error)))?.into_parts();
            let body = to_bytes(Body::new(body), LARGEST_PAGE).await;
            let mut page = Response::new(body.map_err(|error| anyhow!(root_cause(&error)))?.into());
            (*page.status_mut(), *page.headers_mut()) = (head.status, head.headers);
            Ok(page)
        };
        within(PAGE_DEADLINE, exchange).await.with_context(|| format!("{} does not answer", self.pod))
    }
}

fn is_from_follower(page: &Response) -> bool {
    page.headers().get(LEADS).is_some_and(|leads| leads == "false")
}
