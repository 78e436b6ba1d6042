//! A primary leaves its node under a writing client, in each of three ways. A lost row fails the run.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fencepost_lab::Lab;
use fencepost_lab::workloads::{API_LOGIN, Database, Inserter, Layout};
use kube::ResourceExt;
use serde_json::json;

use super::{Row, enforce, incidents_closed, time_when};

const CONDITION: &str = "BenchBroken";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Cordon,
    DrainStep,
    /// With no `patroni` in the policy.
    KubectlDrain,
}

struct Move {
    /// Until the other member holds Patroni's lock.
    took: Duration,
    stall: Duration,
}

pub async fn run(lab: &Lab, [first, second]: &[String; 2], runs: u32) -> Result<Vec<Row>> {
    let [username, password] = API_LOGIN;
    let repairing = json!({
        "patroni": {"credentialsSecret": "patroni", "insecurePlainHTTP": true},
        "unhealthyConditions": [{"type": CONDITION, "status": "True", "duration": "1s"}],
        "remediation": [{"action": "Drain", "timeout": "5m"}],
    });
    enforce(lab, repairing).await?;
    let database = lab.database(Layout::new("bench", "db", &[first, second])).await?;
    lab.share_secret("bench", "patroni", json!({"username": username, "password": password})).await?;
    let client = database.inserter().await?;

    let mut rows = Vec::new();
    for (way, case) in [
        (Way::Cordon, "stall_in_cordon"),
        (Way::DrainStep, "stall_in_drain_step"),
        (Way::KubectlDrain, "stall_in_kubectl_drain"),
    ] {
        eprintln!("lab: moving a primary: {way:?}");
        if way == Way::KubectlDrain {
            enforce(lab, json!({})).await?;
        }
        let mut moves = Vec::new();
        for _ in 0..runs {
            moves.push(move_primary(lab, &database, &client, way).await?);
        }
        if way == Way::Cordon {
            rows.push(Row::new("cordon_to_new_leader", moves.iter().map(|it| it.took).collect()));
        }
        rows.push(Row::new(case, moves.iter().map(|it| it.stall).collect()));
    }
    Ok(rows)
}

async fn move_primary(lab: &Lab, database: &Database, client: &Inserter, way: Way) -> Result<Move> {
    let leader = database.leader().await?;
    let pod = database.pods.get(&leader).await?;
    let node = pod.spec.clone().and_then(|spec| spec.node_name).context("the primary has no node")?;
    let cordon = |on: bool| lab.change_node(&node, json!({"spec": {"unschedulable": on}}));
    let set_condition = |status: &str| lab.set_condition(&node, json!({"type": CONDITION, "status": status}));

    let (last_row, began) = (client.next_row().await?, Instant::now());
    match way {
        Way::Cordon => cordon(true).await?,
        Way::DrainStep => set_condition("True").await?,
        Way::KubectlDrain => {
            drop(lab.kubectl(&["drain", &node, "--ignore-daemonsets", "--delete-emptydir-data"]).await?)
        }
    }
    let moved =
        time_when("another leader", async || Ok(database.leader().await.is_ok_and(|it| it != leader)))
            .await?;
    client.check_nothing_lost().await?;

    if way == Way::DrainStep {
        let evicted =
            async || Ok(database.pods.get_opt(&leader).await?.is_none_or(|now| now.uid() != pod.uid()));
        time_when("the eviction", evicted).await?;
        set_condition("False").await?;
        incidents_closed(lab).await?;
    }
    let stall = client.longest_stall(last_row);
    cordon(false).await?;
    database.settled().await?;
    Ok(Move { took: moved - began, stall })
}
