mod cluster;
mod operator;
mod scale;

use axum::body::{Body, to_bytes};
use fencepost_core::election::Term;
use fencepost_proto::clock;
use fencepost_proto::web::LEADS;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use self::cluster::{add_incident, add_silences, blocked, numbered, replica};
use super::zone_matrix::VoteCount;
use super::*;

const HOSTILE: &str = "\"'><x-evil>\u{202e}";

async fn answer(
    site: &Router,
    request: axum::http::request::Builder,
) -> (axum::http::response::Parts, String) {
    let (head, body) = site.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap().into_parts();
    (head, String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap())
}

fn local(path: &str) -> axum::http::request::Builder {
    Request::get(path).header("host", "localhost:8080")
}

async fn page(site: &Router, path: &str) -> String {
    answer(site, local(path)).await.1
}

/// The names at the head of a table's rows.
fn listed(html: &str) -> Vec<&str> {
    let rows = html.split("<th scope=\"row\"><a href=\"").skip(1);
    rows.filter_map(|rest| rest.split(['>', '<']).nth(1)).collect()
}

#[tokio::test]
async fn only_a_get_to_loopback_is_answered_and_no_browser_reaches_grpc() {
    let site = with_grpc(Router::new().fallback(async || StatusCode::IM_A_TEAPOT), replica([], |_| false));
    let to = |host| Request::get("/").header("host", host);
    let grpc = |version| {
        Request::post("http://other.example/").version(version).header(CONTENT_TYPE, "application/grpc")
    };
    for (request, status) in [
        (to("localhost"), 200),
        (to("127.0.0.1:1"), 200),
        (to("[::1]:1"), 200),
        (Request::get("http://localhost/").version(Version::HTTP_2), 200),
        (to("rebound.example"), 403),
        (to("localhost.rebound.example"), 403),
        (to("127.0.0.1.rebound.example:80"), 403),
        (to("localhost@rebound.example"), 403),
        (Request::get("/"), 403),
        (grpc(Version::HTTP_11), 403),
        (local("/").method("POST"), 405),
        (local("/nowhere").method("DELETE"), 405),
        (local("/nowhere"), 404),
        (local("/nodes/nobody"), 404),
        (local("/incidents/nothing"), 404),
        (local("/nodes/%ff"), 400),
        (local("/nodes?page=-1"), 400),
        (local("/silences?last=year"), 400),
        (local(&format!("/nodes?q={}", "x".repeat(257))), 400),
    ] {
        let asked = format!("{request:?}");
        let (head, html) = answer(&site, request).await;
        assert_eq!(head.status, status, "{asked}");
        assert!(
            html.starts_with("<!doctype html>") && html.contains("href=\"/incidents\""),
            "{asked}: {html}"
        );
        let policy = head.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    }
    assert_eq!(answer(&site, grpc(Version::HTTP_2)).await.0.status, StatusCode::IM_A_TEAPOT);
}

#[tokio::test]
async fn hostile_names_stay_text_on_every_page() {
    let replica = replica(numbered(3, 1).chain([(HOSTILE.into(), HOSTILE.into())]), |name| name == HOSTILE);
    let timeline = [json!({"time": Timestamp::now(), "step": HOSTILE, "message": HOSTILE})];
    let workload = json!({"name": HOSTILE, "owner": HOSTILE, "volumes": [HOSTILE], "message": HOSTILE});
    let status =
        json!({"timeline": timeline, "workloads": [workload], "conditions": blocked(HOSTILE, HOSTILE)});
    add_incident(&replica, HOSTILE, HOSTILE, status);
    add_silences(&replica, HOSTILE, &[6]);
    let (site, name) = (routes(replica), format::encoded(HOSTILE));
    for path in ["/", "/nodes", "/nodes?q=@", "/nodes?zone=@", "/nodes/@", "/nodes/@x", "/nodes/n0000"]
        .into_iter()
        .chain(["/incidents", "/incidents?q=@", "/incidents?node=@", "/incidents/@", "/silences"])
    {
        let html = page(&site, &path.replace('@', &name)).await;
        assert!(html.contains("&#34;&#39;&#62;&#60;x-evil&#62;"), "{path}: {html}");
        assert!(!html.contains("<x-evil") && !html.contains('\u{202e}'), "{path}: {html}");
    }
}

#[tokio::test]
async fn a_long_list_has_the_troubled_first_and_loses_no_node_between_its_pages() {
    let replica = replica(numbered(200, 12), |name| name == "n0150");
    add_incident(&replica, "open", "n0199", json!({"phase": "Recovering"}));
    let site = routes(replica);
    let mut names = Vec::new();
    for number in 1..=4 {
        let html = page(&site, &format!("/nodes?page={number}")).await;
        assert_eq!((listed(&html).len(), html.contains("rel=\"next\"")), (50, number < 4));
        names.extend(listed(&html).into_iter().map(String::from));
    }
    assert_eq!(names[..3], ["n0150", "n0199", "n0000"]);
    names.sort();
    assert!(names.into_iter().eq(numbered(200, 1).map(|(name, _)| name)));

    assert!(page(&site, "/nodes?page=99").await.contains("151 to 200 of 200"));
    assert_eq!(listed(&page(&site, "/nodes?q=DOWN+z6").await), ["n0150"]);
    assert!(page(&site, "/nodes?zone=z1").await.contains("1 to 17 of 17"));
    assert!(page(&site, "/nodes?q=n0+healthy").await.contains("?q=n0+healthy&#38;page=2"));
    assert!(page(&site, "/nodes?q=nobody").await.contains("None found"));
}

#[tokio::test]
async fn votes_are_summed_from_the_observers_zone_to_the_targets() {
    let snapshot = PageSnapshot::take(&replica(numbered(4, 2), |name| name == "n0001")).await;
    let tally = |reached, unreachable, abstained| VoteCount { reached, unreachable, abstained };
    let votes: Vec<_> = snapshot.reach.zones.iter().map(|zone| zone.votes.clone()).collect();
    assert_eq!(votes, [[tally(2, 0, 0), tally(2, 2, 0)], [tally(2, 0, 2), tally(0, 1, 1)]]);
}

#[tokio::test]
async fn of_many_zones_the_troubled_keep_their_names_and_the_rest_are_merged() {
    let reach = PageSnapshot::take(&replica(numbered(40, 20), |name| name == "n0009")).await.reach;
    let last: Vec<_> = reach.zones[6..].iter().map(|zone| (zone.name.as_deref(), zone.nodes)).collect();
    assert_eq!((last, reach.merged), (vec![(Some("z9"), 2), (None, 26)], 13));
}

#[tokio::test]
async fn the_budget_counts_the_unhealthy_and_this_hours_fences() {
    let replica = replica(numbered(9, 1), |name| name == "n0001");
    for (name, minutes) in [("a", 1), ("b", 50), ("c", 61)] {
        let began = Timestamp::now() - SignedDuration::from_mins(minutes);
        add_incident(&replica, name, "n0002", json!({"phase": "Closed", "fenceStartedAt": began}));
    }
    let html = page(&routes(replica), "/").await;
    let budget = html.split("<section").find(|section| section.contains("<h2>Budget")).unwrap();
    assert!(budget.contains("1 of 4") && budget.contains("2 of 10"), "{budget}");
}

#[tokio::test]
async fn a_replica_whose_term_is_over_says_that_it_is_a_follower() {
    let replica = replica(numbered(3, 1), |_| false);
    let began = clock::mono();
    replica.index().leader = "replica-1".to_owned();
    for (ends, leads) in [(began + Duration::from_secs(3600), true), (began, false)] {
        replica.index().set_term(Some(Term { began, ends }));
        let (head, html) = answer(&routes(replica.clone()), local("/")).await;
        assert_eq!(head.headers[LEADS], leads.to_string());
        assert_eq!(html.contains("This replica is a follower"), !leads);
    }
    replica.index().cluster.set_synced(false, began);
    assert!(page(&routes(replica), "/").await.contains("not up to date with the Kubernetes API"));
}

#[tokio::test]
async fn healthy_nodes_that_could_not_be_fenced_are_not_shown_as_all_well() {
    let site = routes(replica(numbered(3, 1), |_| false));
    let html = page(&site, "/").await;
    assert!(
        html.contains("3 of 3 nodes could not be fenced") && html.contains("has no FenceDevice"),
        "{html}"
    );
    assert!(page(&site, "/nodes/n0000").await.contains("would not fence it"));
}
