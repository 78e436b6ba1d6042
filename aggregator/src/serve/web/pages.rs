//! Each page: what its template is given.

use std::time::Duration;

use askama::Template;
use axum::extract::Path;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use fencepost_core::time::Now;
use fencepost_core::vote::Vote;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::v1;
use fencepost_proto::web::LEADS;
use kube::ResourceExt;

use super::PageRequest;
use super::format::{counted, encoded, replace_bidi_controls, roughly, tone};
use super::incident_view::IncidentView;
use super::listing::Listing;
use super::snapshot::Row;
use crate::index::Index;
use crate::serve::forecast::Forecaster;

const INCIDENTS_OF_A_NODE: usize = 10;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    request: &'a PageRequest,
    latest: Option<IncidentView<'a>>,
}

pub async fn overview(request: PageRequest) -> Response {
    let latest = request.snapshot.incidents.first().map(|incident| IncidentView::of(incident));
    request.show(Overview { request: &request, latest })
}

#[derive(Template)]
#[template(path = "nodes.html")]
struct Nodes<'a> {
    request: &'a PageRequest,
    listing: Listing<&'a Row>,
}

pub async fn nodes(request: PageRequest) -> Response {
    let query = &request.query;
    let found = request.snapshot.nodes.iter().filter(|node| {
        query.zone.as_ref().is_none_or(|zone| *zone == node.zone)
            && query.finds(|| format!("{} {} {} {}", node.name, node.zone, node.verdict, node.policy))
    });
    request.show(Nodes { request: &request, listing: query.page_of(found, |node| node) })
}

#[derive(Template)]
#[template(path = "node.html")]
struct Node<'a> {
    request: &'a PageRequest,
    node: v1::Node,
    /// Its own votes, each with the target where the observer would be.
    cast: Vec<v1::Vote>,
    incidents: Vec<IncidentView<'a>>,
}

impl Node<'_> {
    fn heartbeat_age(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.node.heartbeat_age_seconds?).ok()
    }
}

pub async fn node(Path(name): Path<String>, request: PageRequest) -> Response {
    let found = look_up(&request.replica.index(), &name, request.replica.clock.now());
    let Some((node, cast)) = found else { return request.missing("node", &name) };
    let own = request.snapshot.incidents.iter().filter(|incident| incident.spec.node_name == name);
    let incidents = own.take(INCIDENTS_OF_A_NODE).map(|incident| IncidentView::of(incident)).collect();
    request.show(Node { request: &request, node, cast, incidents })
}

fn look_up(index: &Index, name: &str, now: Now) -> Option<(v1::Node, Vec<v1::Vote>)> {
    let node = index.node(name)?;
    let targets = node.targets.iter().filter_map(|uid| index.cluster.node(uid));
    let cast = targets.map(|target| {
        let vote = Vote::cast(node, target, index.cluster.members(), now.mono);
        v1::Vote {
            observer: target.facts.name.clone(),
            zone: target.facts.zone.clone(),
            vote: vote.word().to_owned(),
            detail: if matches!(vote, Vote::Reached { .. }) { String::new() } else { vote.to_string() },
        }
    });
    let mut cast: Vec<_> = cast.collect();
    cast.sort_by(|a, b| a.observer.cmp(&b.observer));
    Some((Forecaster::new(index, now).view(node).0, cast))
}

#[derive(Template)]
#[template(path = "incidents.html")]
struct Incidents<'a> {
    request: &'a PageRequest,
    listing: Listing<IncidentView<'a>>,
}

pub async fn incidents(request: PageRequest) -> Response {
    let text = |incident: &NodeIncident| {
        let phase = incident.record().map(|record| record.phase).unwrap_or_default();
        format!("{} {} {phase}", incident.name_any(), incident.spec.node_name)
    };
    let found = request.snapshot.incidents.iter().filter(|incident| request.query.finds(|| text(incident)));
    request.show(Incidents {
        request: &request,
        listing: request.query.page_of(found, |incident| IncidentView::of(incident)),
    })
}

#[derive(Template)]
#[template(path = "incident.html")]
struct Incident<'a> {
    request: &'a PageRequest,
    incident: IncidentView<'a>,
}

pub async fn incident(Path(name): Path<String>, request: PageRequest) -> Response {
    let found = request.replica.index().incidents.get(&name).cloned();
    match found {
        Some(incident) => request.show(Incident { request: &request, incident: IncidentView::of(&incident) }),
        None => request.missing("incident", &name),
    }
}

#[derive(Template)]
#[template(path = "missing.html")]
struct Missing<'a> {
    request: &'a PageRequest,
    kind: &'a str,
    name: &'a str,
}

pub async fn not_found(uri: Uri, request: PageRequest) -> Response {
    request.missing("page", uri.path())
}

impl PageRequest {
    fn show(&self, page: impl Template) -> Response {
        match page.render() {
            Ok(html) => ([(LEADS, self.snapshot.leads.to_string())], Html(replace_bidi_controls(&html)))
                .into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }

    fn missing(&self, kind: &str, name: &str) -> Response {
        (StatusCode::NOT_FOUND, self.show(Missing { request: self, kind, name })).into_response()
    }
}
