//! Each page: what its template is given.

use std::collections::BTreeMap;
use std::time::Duration;

use askama::Template;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use fencepost_core::time::Now;
use fencepost_core::vote::Vote;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::v1;
use fencepost_proto::web::{LEADS, error_page};

use super::PageRequest;
use super::chart::{Chart, WINDOWS};
use super::format::{
    counted, date_and_time, encoded, replace_bidi_controls, roughly, span, tone, tone_of_silence, yes_or_no,
};
use super::incident_view::{IncidentView, label};
use super::listing::{Listing, Search};
use super::snapshot::Row;
use crate::index::Index;
use crate::serve::forecast::Forecaster;
use crate::serve::view::name_of;

/// For a list that is only a part of its page.
const FEW: usize = 10;

/// The name in a page's path.
type Name = Result<Path<String>, PathRejection>;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    request: &'a PageRequest,
    pauses: Vec<String>,
    blocked: Vec<IncidentView<'a>>,
    /// How many more are blocked, by reason. A lost zone may have thousands.
    more_blocked: BTreeMap<&'a str, usize>,
    latest: Option<IncidentView<'a>>,
}

pub async fn overview(request: PageRequest) -> Response {
    let incidents = &request.snapshot.incidents;
    let mut blocked: Vec<_> =
        incidents.iter().filter_map(|it| Some((it.blocked()?.reason.as_str(), it))).collect();
    let mut counts = BTreeMap::<_, usize>::new();
    blocked.iter().for_each(|(reason, _)| *counts.entry(*reason).or_default() += 1);
    // The rarest reasons come first, so that a lost zone hides no other block.
    blocked.sort_by_key(|(reason, _)| counts[reason]);
    let mut more_blocked = BTreeMap::new();
    blocked.iter().skip(FEW).for_each(|(reason, _)| *more_blocked.entry(*reason).or_default() += 1);
    request.show(Overview {
        request: &request,
        pauses: request.snapshot.pauses(),
        blocked: blocked.iter().take(FEW).map(|(_, incident)| IncidentView::of(incident)).collect(),
        more_blocked,
        latest: incidents.first().map(|incident| IncidentView::of(incident)),
    })
}

#[derive(Template)]
#[template(path = "nodes.html")]
struct Nodes<'a> {
    request: &'a PageRequest,
    listing: Listing<&'a Row>,
    /// Those that the search finds too.
    incidents: Vec<IncidentView<'a>>,
}

pub async fn nodes(request: PageRequest) -> Response {
    let (query, search) = (&request.query, request.search());
    let is_found = |node: &&Row| {
        let (verdict, mode) = (node.verdict.to_string(), name_of(node.mode));
        query.admits(&[
            ("zone", &node.zone),
            ("verdict", &verdict),
            ("policy", &node.policy),
            ("mode", &mode),
            ("fenceable", yes_or_no(node.is_fenceable)),
            ("paused", yes_or_no(node.is_paused)),
        ]) && search.finds(&[&node.name, &node.zone, &verdict, &node.policy])
    };
    let incidents =
        request.snapshot.incidents.iter().filter(|it| !query.search.is_empty() && finds(&search, it));
    request.show(Nodes {
        request: &request,
        listing: query.page_of(request.snapshot.nodes.iter().filter(is_found), |node| node),
        incidents: incidents.take(FEW).map(|incident| IncidentView::of(incident)).collect(),
    })
}

fn finds(search: &Search<'_>, incident: &NodeIncident) -> bool {
    let name = incident.metadata.name.as_deref().unwrap_or_default();
    search.finds(&[name, &incident.spec.node_name, &label(incident), reason(incident)])
}

fn reason(incident: &NodeIncident) -> &str {
    incident.blocked().map_or("", |blocked| &blocked.reason)
}

#[derive(Template)]
#[template(path = "node.html")]
struct Node<'a> {
    request: &'a PageRequest,
    node: v1::Node,
    /// Its own votes, each with the target where the observer would be.
    cast: Vec<v1::Vote>,
    incidents: Vec<IncidentView<'a>>,
    chart: Option<Chart<'a>>,
}

impl Node<'_> {
    fn heartbeat_age(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.node.heartbeat_age_seconds?).ok()
    }
}

pub async fn node(name: Name, request: PageRequest) -> Response {
    let Ok(Path(name)) = name else { return request.bad_name() };
    let found = look_up(&request.replica.index(), &name, request.replica.clock.now());
    let Some((node, cast)) = found else { return request.missing("node", &name) };
    let own = request.snapshot.incidents.iter().filter(|incident| incident.spec.node_name == name);
    let incidents = own.take(FEW).map(|incident| IncidentView::of(incident)).collect();
    let (advice, now) = (&request.snapshot.advice, request.snapshot.at);
    let chart =
        advice.nodes.iter().find(|it| it.name == name).and_then(|it| Chart::of(it, advice, None, now));
    request.show(Node { request: &request, node, cast, incidents, chart })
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
    let search = request.search();
    let found = request.snapshot.incidents.iter().filter(|incident| {
        request.query.admits(&[
            ("node", &incident.spec.node_name),
            ("phase", &label(incident)),
            ("reason", reason(incident)),
            ("open", yes_or_no(incident.is_open())),
        ]) && finds(&search, incident)
    });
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

pub async fn incident(name: Name, request: PageRequest) -> Response {
    let Ok(Path(name)) = name else { return request.bad_name() };
    let found = request.replica.index().incidents.get(&name).cloned();
    match found {
        Some(incident) => request.show(Incident { request: &request, incident: IncidentView::of(&incident) }),
        None => request.missing("incident", &name),
    }
}

#[derive(Template)]
#[template(path = "silences.html")]
struct Silences<'a> {
    request: &'a PageRequest,
    listing: Listing<Chart<'a>>,
}

pub async fn silences(request: PageRequest) -> Response {
    let (advice, search, last) =
        (&request.snapshot.advice, request.search(), request.query.filters.get("last"));
    let window = WINDOWS.into_iter().find(|(name, _)| last.is_some_and(|last| last == name));
    if last.is_some() && window.is_none() {
        return request.error(StatusCode::BAD_REQUEST, "The filter “last” takes hour, day or week");
    }
    let found = advice.nodes.iter().filter(|node| search.finds(&[&node.name]));
    let charts = found.filter_map(|node| Chart::of(node, advice, window.map(|it| it.1), request.snapshot.at));
    request.show(Silences { request: &request, listing: request.query.page_of(charts, |chart| chart) })
}

#[derive(Template)]
#[template(path = "error.html")]
struct Error<'a> {
    request: &'a PageRequest,
    status: StatusCode,
    message: &'a str,
}

pub async fn not_found(uri: Uri, request: PageRequest) -> Response {
    request.missing("page", uri.path())
}

impl PageRequest {
    fn show(&self, page: impl Template) -> Response {
        match page.render() {
            Ok(html) => ([(LEADS, self.snapshot.leads.to_string())], Html(replace_bidi_controls(&html)))
                .into_response(),
            Err(error) => error_page(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        }
    }

    fn search(&self) -> Search<'_> {
        self.query.search(|word| self.snapshot.is_name(word))
    }

    pub(super) fn error(&self, status: StatusCode, message: &str) -> Response {
        (status, self.show(Error { request: self, status, message })).into_response()
    }

    fn missing(&self, kind: &str, name: &str) -> Response {
        self.error(StatusCode::NOT_FOUND, &format!("There is no {kind} “{name}”"))
    }

    fn bad_name(&self) -> Response {
        self.error(StatusCode::BAD_REQUEST, "The name in this address is not valid text")
    }
}
