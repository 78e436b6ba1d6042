//! The read-only web page. Its markup is in `templates`, and its script and style sheet are in `assets`.
//!
//! Viewers must not slow the verdicts. They share one snapshot of the index, and rendering is rate-limited.

mod chart;
mod format;
mod incident_view;
mod listing;
mod pages;
mod snapshot;
#[cfg(test)]
mod tests;
mod unblock;
mod zone_matrix;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{StatusCode, Version};
use axum::response::Response;
use axum::routing::get;
use axum::{Router, middleware};
use fencepost_proto::web::guard;
use tokio::sync::Mutex;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval};
use tower::ServiceExt;

use self::listing::Query;
use self::snapshot::PageSnapshot;
use crate::replica::Replica;

/// A little less than the time between one viewer's refreshes, so that each gets a new snapshot.
const SNAPSHOT_TTL: Duration = Duration::from_millis(900);
const BETWEEN_PAGES: Duration = Duration::from_millis(25);

/// The path, the content type and the content.
const ASSETS: [(&str, &str, &str); 3] = [
    ("/page.css", "text/css; charset=utf-8", include_str!("../../../assets/page.css")),
    ("/live.js", "text/javascript; charset=utf-8", include_str!("../../../assets/live.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../../../assets/icon.svg")),
];

/// Shares a port with `grpc`. No browser speaks HTTP/2 without TLS, so none gets past the page's guard.
pub fn with_grpc(grpc: Router, replica: Arc<Replica>) -> Router {
    let web = routes(replica);
    Router::new().fallback(async move |request: Request| {
        let kind = request.headers().get(CONTENT_TYPE);
        let is_grpc = request.version() == Version::HTTP_2
            && kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        if is_grpc { grpc } else { web }.oneshot(request).await
    })
}

fn routes(replica: Arc<Replica>) -> Router {
    let mut routes = Router::new()
        .route("/", get(pages::overview))
        .route("/nodes", get(pages::nodes))
        .route("/nodes/{name}", get(pages::node))
        .route("/incidents", get(pages::incidents))
        .route("/incidents/{name}", get(pages::incident))
        .route("/silences", get(pages::silences))
        .fallback(pages::not_found);
    for (path, kind, content) in ASSETS {
        routes = routes.route(path, get(([(CONTENT_TYPE, kind)], content)));
    }
    let mut rate_limit = interval(BETWEEN_PAGES);
    rate_limit.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let site = Site { replica, cache: Mutex::new(PageCache { rate_limit, latest: None }) };
    routes.layer(middleware::from_fn(guard)).with_state(Arc::new(site))
}

struct Site {
    replica: Arc<Replica>,
    cache: Mutex<PageCache>,
}

/// Requests wait for its lock. The limits on connections bound that queue.
struct PageCache {
    rate_limit: Interval,
    latest: Option<(Instant, Arc<PageSnapshot>)>,
}

/// A request for a page that has passed the rate limit.
struct PageRequest {
    replica: Arc<Replica>,
    snapshot: Arc<PageSnapshot>,
    query: Query,
}

impl FromRequestParts<Arc<Site>> for PageRequest {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, site: &Arc<Site>) -> Result<Self, Self::Rejection> {
        let mut cache = site.cache.lock().await;
        cache.rate_limit.tick().await;
        let snapshot = match &cache.latest {
            Some((taken, snapshot)) if taken.elapsed() < SNAPSHOT_TTL => snapshot.clone(),
            _ => {
                let snapshot = Arc::new(PageSnapshot::take(&site.replica).await);
                cache.latest = Some((Instant::now(), snapshot.clone()));
                snapshot
            }
        };
        let page = Self { replica: site.replica.clone(), snapshot, query: Query::default() };
        match Query::parse(request.uri.path(), request.uri.query().unwrap_or_default()) {
            Ok(query) => Ok(Self { query, ..page }),
            Err(why) => Err(page.error(StatusCode::BAD_REQUEST, why)),
        }
    }
}
