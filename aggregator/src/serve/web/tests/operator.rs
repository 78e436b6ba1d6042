//! What someone on call looks for.

use fencepost_core::policy::Pause;
use fencepost_core::verdict::Verdict;

use super::*;

fn commands(html: &str) -> Vec<&str> {
    html.split("class=\"copyable\"><code>").skip(1).filter_map(|rest| rest.split('<').next()).collect()
}

#[tokio::test]
async fn the_first_screen_has_the_mode_the_pauses_and_every_block() {
    let replica = replica(numbered(30, 1), |_| false);
    let calm = page(&routes(replica.clone()), "/").await;
    for words in ["Observe mode: nothing is fenced", "0 of 30 nodes could be fenced", "Nothing is paused"] {
        assert!(calm.contains(words), "{words}: {calm}");
    }

    replica.index().cluster.pause = Pause::Indefinite;
    let block = |name: &str, reason, message| {
        add_incident(
            &replica,
            name,
            name,
            json!({"phase": "Fencing", "conditions": blocked(reason, message)}),
        );
    };
    numbered(25, 1).for_each(|(name, _)| block(&name, "Paused", "everything is paused"));
    block(
        "n0029",
        "NoProof",
        "the BMC says `rm -r /` and `fencepost abort x`. If it is off: `fencepost confirm n0029`",
    );
    let html = page(&routes(replica), "/").await;
    assert!(
        html.contains("Everything is paused</a>") && html.contains("16 more, blocked by Paused"),
        "{html}"
    );
    assert_eq!(commands(&html)[..2], ["fencepost confirm n0029", "fencepost resume --all"]);
    assert!(!html.contains("Fencing"), "{html}");
}

#[tokio::test]
async fn filters_and_whole_names_are_exact_and_a_search_keeps_the_filters() {
    let replica =
        replica(["n1", "n10", "n11", "n2", "n3"].map(|name| (name.into(), "z".into())), |it| it == "n2");
    add_incident(&replica, "n1-abc-1", "n1", json!({"phase": "Closed"}));
    add_incident(
        &replica,
        "n10-def-1",
        "n10",
        json!({"phase": "Fencing", "conditions": blocked("NoProof", "x")}),
    );
    let mut snapshot = PageSnapshot::take(&replica).await;
    snapshot
        .nodes
        .iter_mut()
        .filter(|node| node.name == "n3")
        .for_each(|node| node.verdict = Verdict::AgentDown);
    let snapshot = Arc::new(snapshot);
    let html_of = async |list: &str, query: &str| {
        let query = Query::parse(list, query).unwrap();
        let request = PageRequest { replica: replica.clone(), snapshot: snapshot.clone(), query };
        let page =
            if list == "/nodes" { pages::nodes(request).await } else { pages::incidents(request).await };
        String::from_utf8(to_bytes(page.into_body(), usize::MAX).await.unwrap().into()).unwrap()
    };
    for (list, query, expected) in [
        ("/nodes", "verdict=Down", &["n2"][..]),
        ("/nodes", "q=down", &["n2"]),
        ("/nodes", "q=n1", &["n1", "n1-abc-1"]),
        ("/nodes", "q=n10-def-1", &["n10-def-1"]),
        ("/incidents", "node=n1", &["n1-abc-1"]),
        ("/incidents", "q=n1", &["n1-abc-1"]),
        ("/incidents", "q=def", &["n10-def-1"]),
        ("/incidents", "node=n1&q=def", &[]),
        ("/incidents", "phase=Blocked", &["n10-def-1"]),
        ("/incidents", "phase=Fencing", &[]),
    ] {
        assert_eq!(listed(&html_of(list, query).await), expected, "{list}?{query}");
    }
    let html = html_of("/nodes", "zone=z&verdict=Down&q=n").await;
    assert!(html.contains(r#"type="hidden" name="zone" value="z""#), "{html}");
    assert!(html.contains(r#"href="?q=n&#38;zone=z""#), "a filter cannot be removed: {html}");
}

#[tokio::test]
async fn each_nodes_silences_are_drawn() {
    let replica = replica(numbered(3, 1), |_| false);
    add_silences(&replica, "n0001", &[3, 6, 12]);
    add_silences(&replica, "n0002", &[4]);
    let site = routes(replica);
    for (path, bars) in
        [("/silences", 4), ("/silences?last=day", 2), ("/nodes/n0001", 3), ("/nodes/n0000", 0)]
    {
        assert_eq!(page(&site, path).await.matches("<title>NearMiss").count(), bars, "{path}");
    }
    assert!(page(&site, "/silences").await.contains("<dd>15s</dd>"));
}
