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

use super::Visit;
use super::listing::Listing;
use super::story::Story;
use super::survey::Row;
use super::words::{counted, encoded, roughly, straightened, tone};
use crate::index::Index;
use crate::serve::view::NodeViews;

const INCIDENTS_OF_A_NODE: usize = 10;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    visit: &'a Visit,
    latest: Option<Story<'a>>,
}

pub async fn overview(visit: Visit) -> Response {
    let latest = visit.survey.incidents.first().map(|incident| Story::of(incident));
    visit.show(Overview { visit: &visit, latest })
}

#[derive(Template)]
#[template(path = "nodes.html")]
struct Nodes<'a> {
    visit: &'a Visit,
    listing: Listing<&'a Row>,
}

pub async fn nodes(visit: Visit) -> Response {
    let query = &visit.query;
    let found = visit.survey.nodes.iter().filter(|node| {
        query.zone.as_ref().is_none_or(|zone| *zone == node.zone)
            && query.finds(|| format!("{} {} {} {}", node.name, node.zone, node.verdict, node.policy))
    });
    visit.show(Nodes { visit: &visit, listing: query.page_of(found, |node| node) })
}

#[derive(Template)]
#[template(path = "node.html")]
struct Node<'a> {
    visit: &'a Visit,
    node: v1::Node,
    /// Its own votes, each with the target where the observer would be.
    cast: Vec<v1::Vote>,
    stories: Vec<Story<'a>>,
}

impl Node<'_> {
    fn heartbeat_age(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.node.heartbeat_age_seconds?).ok()
    }
}

pub async fn node(Path(name): Path<String>, visit: Visit) -> Response {
    let found = look_up(&visit.replica.index(), &name, visit.replica.clock.now());
    let Some((node, cast)) = found else { return visit.missing("node", &name) };
    let own = visit.survey.incidents.iter().filter(|incident| incident.spec.node_name == name);
    let stories = own.take(INCIDENTS_OF_A_NODE).map(|incident| Story::of(incident)).collect();
    visit.show(Node { visit: &visit, node, cast, stories })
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
    Some((NodeViews::new(index, now).of(node), cast))
}

#[derive(Template)]
#[template(path = "incidents.html")]
struct Incidents<'a> {
    visit: &'a Visit,
    listing: Listing<Story<'a>>,
}

pub async fn incidents(visit: Visit) -> Response {
    let text = |incident: &NodeIncident| {
        let phase = incident.record().map(|record| record.phase).unwrap_or_default();
        format!(
            "{} {} {phase}",
            incident.metadata.name.as_deref().unwrap_or_default(),
            incident.spec.node_name
        )
    };
    let found = visit.survey.incidents.iter().filter(|incident| visit.query.finds(|| text(incident)));
    visit.show(Incidents {
        visit: &visit,
        listing: visit.query.page_of(found, |incident| Story::of(incident)),
    })
}

#[derive(Template)]
#[template(path = "incident.html")]
struct Incident<'a> {
    visit: &'a Visit,
    story: Story<'a>,
}

pub async fn incident(Path(name): Path<String>, visit: Visit) -> Response {
    let found = visit.replica.index().incidents.get(&name).cloned();
    match found {
        Some(incident) => visit.show(Incident { visit: &visit, story: Story::of(&incident) }),
        None => visit.missing("incident", &name),
    }
}

#[derive(Template)]
#[template(path = "missing.html")]
struct Missing<'a> {
    visit: &'a Visit,
    kind: &'a str,
    name: &'a str,
}

pub async fn elsewhere(uri: Uri, visit: Visit) -> Response {
    visit.missing("page", uri.path())
}

impl Visit {
    fn show(&self, page: impl Template) -> Response {
        match page.render() {
            Ok(html) => ([(LEADS, self.survey.leads.to_string())], Html(straightened(&html))).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }

    fn missing(&self, kind: &str, name: &str) -> Response {
        (StatusCode::NOT_FOUND, self.show(Missing { visit: self, kind, name })).into_response()
    }
}
