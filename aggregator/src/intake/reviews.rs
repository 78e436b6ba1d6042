//! TokenReviews: a few at a time, each carried through, and none repeated soon.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fencepost_proto::names::sha256_hex;
use kube::Client;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tonic::Status;

use super::auth::Agent;

/// Anyone can ask for a review, and the API server must still have time for the leader's Lease.
const AT_ONCE: usize = 32;
/// An agent gives up after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// How long a good review stands.
const KEPT_FOR: Duration = Duration::from_secs(60);
const MAX_KEPT: usize = 8_192;

pub struct Reviews {
    client: Client,
    /// Not the intake's. A connection to the API server is driven where it was opened, and the Lease may use it next.
    runtime: Handle,
    permits: Arc<Semaphore>,
    /// By the token's digest.
    recent: Mutex<HashMap<String, (Instant, Agent)>>,
}

impl Reviews {
    pub fn new(client: Client) -> Arc<Self> {
        let permits = Arc::new(Semaphore::new(AT_ONCE));
        Arc::new(Self { client, runtime: Handle::current(), permits, recent: Mutex::default() })
    }

    pub async fn authenticate(self: &Arc<Self>, token: &str) -> Result<Agent, Status> {
        let digest = sha256_hex(token.as_bytes());
        if let Some((_, agent)) = self.recent.lock().get(&digest).filter(|(at, _)| at.elapsed() < KEPT_FOR) {
            return Ok(agent.clone());
        }
        let permit = timeout(LONGEST_WAIT, self.permits.clone().acquire_owned()).await;
        let permit = permit.map_err(|_| Status::unavailable("too many agents are connecting"))?;
        let (reviews, token) = (self.clone(), token.to_owned());
        // It goes on if the caller gives up, whose next try then finds the answer.
        let review = self.runtime.spawn(async move {
            let (_permit, asked_at) = (permit, Instant::now());
            let agent = Agent::authenticate(&reviews.client, &token).await?;
            reviews.keep(digest, asked_at, agent.clone());
            Ok(agent)
        });
        review.await.map_err(|_| Status::unavailable("the replica is stopping"))?
    }

    fn keep(&self, digest: String, at: Instant, agent: Agent) {
        let mut recent = self.recent.lock();
        if recent.len() >= MAX_KEPT {
            recent.retain(|_, (at, _)| at.elapsed() < KEPT_FOR);
        }
        if recent.len() < MAX_KEPT {
            recent.insert(digest, (at, agent));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use fencepost_proto::names::{AGENT, NAMESPACE, TOKEN_AUDIENCE};
    use hyper::{Request, Response};
    use kube::client::Body;
    use serde_json::json;
    use tokio::time::sleep;

    use super::*;

    /// Each review takes a second. Only the token `good` is an agent's.
    fn reviews() -> (Arc<Reviews>, Arc<AtomicUsize>) {
        let asked = Arc::new(AtomicUsize::new(0));
        let count = asked.clone();
        let api = tower::service_fn(move |request: Request<Body>| {
            count.fetch_add(1, Ordering::Relaxed);
            async move {
                let review = request.into_body().collect_bytes().await.unwrap();
                sleep(Duration::from_secs(1)).await;
                let user = json!({
                    "username": format!("system:serviceaccount:{NAMESPACE}:{AGENT}"),
                    "extra": {"authentication.kubernetes.io/node-name": ["n1"], "authentication.kubernetes.io/pod-uid": ["p"]},
                });
                let is_good = review.windows(4).any(|word| word == b"good");
                let status = json!({"authenticated": is_good, "audiences": [TOKEN_AUDIENCE], "user": user});
                let answer = json!({"spec": {"token": ""}, "status": status}).to_string();
                Ok::<_, Infallible>(Response::new(Body::from(answer.into_bytes())))
            }
        });
        (Reviews::new(Client::new(api, NAMESPACE)), asked)
    }

    #[tokio::test(start_paused = true)]
    async fn a_good_review_stands_for_a_minute_even_if_its_caller_gave_up() {
        let (reviews, asked) = reviews();
        timeout(Duration::from_millis(500), reviews.authenticate("good")).await.unwrap_err();
        for (after, expected) in [(58, 1), (2, 2)] {
            sleep(Duration::from_secs(after)).await;
            assert_eq!(reviews.authenticate("good").await.unwrap().node, "n1");
            assert_eq!(asked.load(Ordering::Relaxed), expected);
        }
        reviews.authenticate("another").await.unwrap_err();
    }
}
