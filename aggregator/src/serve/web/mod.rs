//! The read-only web page. Its markup is in `templates`, and its script and style sheet are in `assets`.
//!
//! Viewers must not slow the verdicts. They share one survey of the index, and take turns at rendering.

mod listing;
mod pages;
mod reach;
mod story;
mod survey;
#[cfg(test)]
mod tests;
mod words;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{StatusCode, Version};
use axum::routing::get;
use axum::{Router, middleware};
use fencepost_proto::web::guard;
use tokio::sync::Mutex;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval};
use tower::ServiceExt;

use self::listing::Query;
use self::survey::Survey;
use crate::replica::Replica;

/// A little less than the time between one viewer's refreshes, so that each brings news.
const SURVEY_LASTS: Duration = Duration::from_millis(900);
const BETWEEN_PAGES: Duration = Duration::from_millis(25);

/// The path, the content type and the content.
const ASSETS: [(&str, &str, &str); 3] = [
    ("/page.css", "text/css; charset=utf-8", include_str!("../../../assets/page.css")),
    ("/live.js", "text/javascript; charset=utf-8", include_str!("../../../assets/live.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../../../assets/icon.svg")),
];

/// Shares a port with `grpc`. No browser speaks HTTP/2 without TLS, so none gets past the page's guard.
pub fn beside(grpc: Router, replica: Arc<Replica>) -> Router {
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
        .fallback(pages::elsewhere);
    for (path, kind, content) in ASSETS {
        routes = routes.route(path, get(([(CONTENT_TYPE, kind)], content)));
    }
    let mut turns = interval(BETWEEN_PAGES);
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let site = Site { replica, desk: Mutex::new(Desk { turns, latest: None }) };
    routes.layer(middleware::from_fn(guard)).with_state(Arc::new(site))
}

struct Site {
    replica: Arc<Replica>,
    desk: Mutex<Desk>,
}

/// Where requests queue. The limits on connections bound the queue.
struct Desk {
    turns: Interval,
    latest: Option<(Instant, Arc<Survey>)>,
}

/// A request for a page, whose turn has come.
struct Visit {
    replica: Arc<Replica>,
    survey: Arc<Survey>,
    query: Query,
}

impl FromRequestParts<Arc<Site>> for Visit {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(request: &mut Parts, site: &Arc<Site>) -> Result<Self, Self::Rejection> {
        let query = Query::parse(request.uri.query().unwrap_or_default());
        let query = query.map_err(|why| (StatusCode::BAD_REQUEST, why))?;
        let mut desk = site.desk.lock().await;
        desk.turns.tick().await;
        let survey = match &desk.latest {
            Some((taken, survey)) if taken.elapsed() < SURVEY_LASTS => survey.clone(),
            _ => {
                let survey = Arc::new(Survey::take(&site.replica).await);
                desk.latest = Some((Instant::now(), survey.clone()));
                survey
            }
        };
        Ok(Self { replica: site.replica.clone(), survey, query })
    }
}
