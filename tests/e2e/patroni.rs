//! Real Patroni and PostgreSQL.

use anyhow::{Result, ensure};
use fencepost_lab::workloads::{API_LOGIN, Certificates, Database, Layout};
use fencepost_lab::{NAMESPACE, Signal, image};
use fencepost_proto::core::incident::Outcome;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::support::{Cluster, TestLab, briefly, scenario, until};

#[test]
fn a_primary_leaves_a_cordoned_node_and_a_drained_one_with_every_row() -> Result<()> {
    scenario(Cluster::ThreeNodes, async |lab| {
        let [drained] = lab.victims().await?;
        let others = lab.others(&drained);
        let cordoned = others[0].as_str();
        let mut layout = Layout::new("shop", "db", &[cordoned, &drained, &others[1]]);
        layout.members[2].1 = json!({"nofailover": true});
        let certificates = Certificates::for_name("db.shop.svc")?;
        layout.tls = Some(certificates.clone());
        let tls = json!({"tls": {"caSecret": "ca"}});
        let (db, ()) = tokio::try_join!(lab.database(layout), policy(lab, "Observe", tls))?;
        signal_replay(&db, "db-b-0", "STOP").await?;
        let client = db.inserter().await?;

        db.sql("db-a-0", "create table filler as select generate_series(1, 30000)").await?;
        cordon(lab, cordoned, true).await?;
        lab.noted(cordoned, "SwitchoverFailed", &["Secret shop/ca may not be read", "Role"]).await?;
        lab.share_secret("shop", "ca", json!({"ca.crt": certificates.ca})).await?;
        lab.noted(cordoned, "SwitchoverFailed", &["patroni.tls", "not valid for name"]).await?;
        lab.share_secret("shop", "ca", json!({"ca.crt": Certificates::for_name("db.shop.svc")?.ca})).await?;
        lab.change_policy(json!({"patroni": {"tls": {"serverName": "${cluster}.${namespace}.svc"}}})).await?;
        lab.noted(cordoned, "SwitchoverFailed", &["patroni.tls", "BadSignature"]).await?;
        lab.share_secret("shop", "ca", json!({"ca.crt": certificates.ca})).await?;
        let objections = ["cluster shop/db", "db-b-0 lags", "db-c-0 is tagged nofailover"];
        lab.noted(cordoned, "SwitchoverBlocked", &objections).await?;
        signal_replay(&db, "db-b-0", "CONT").await?;
        lab.noted(cordoned, "WouldSwitchOver", &["is cordoned", "from db-a-0 to db-b-0", "Observe"]).await?;

        lab.change_policy(json!({"mode": "Enforce"})).await?;
        lab.noted(cordoned, "SwitchoverFailed", &["client certificate required"]).await?;
        let identity = json!({"tls.crt": certificates.certificate, "tls.key": certificates.key});
        lab.share_secret("shop", "client", identity).await?;

        // The right password, under the right name, but in another namespace.
        lab.share_secret("default", "patroni", login(API_LOGIN[1])).await?;
        let patroni = json!({"credentialsSecret": "patroni", "tls": {"clientSecret": "client"}});
        lab.change_policy(json!({"patroni": patroni})).await?;
        lab.noted(cordoned, "SwitchoverFailed", &["wants credentials", "Secret shop/patroni"]).await?;
        lab.kubectl(&["delete", "secret,role,rolebinding", "patroni"]).await?;
        lab.share_secret("shop", "wrong", login("not the password")).await?;
        lab.change_policy(json!({"patroni": {"credentialsSecret": "wrong"}})).await?;
        lab.noted(cordoned, "SwitchoverFailed", &["shop/db", "rejected the credentials"]).await?;
        check_leader(&db, "db-a-0").await?;
        lab.share_secret("shop", "patroni", login(API_LOGIN[1])).await?;
        lab.change_policy(json!({"patroni": {"credentialsSecret": "patroni"}})).await?;
        lab.noted(cordoned, "PrimaryMoved", &["db-b-0 now leads"]).await?;
        check_leader(&db, "db-b-0").await?;
        client.check_nothing_lost().await?;
        cordon(lab, cordoned, false).await?;
        db.settled().await?;

        // While the cluster is paused, the drain takes every pod but its primary.
        db.request("PATCH /config", &json!({"pause": true})).await?;
        let (primary, _) = (db.pods.get("db-b-0").await?.uid(), lab.writer_on(&drained).await?);
        let condition = json!({"type": "ExampleBroken", "status": "True", "duration": "1s"});
        let steps = json!([{"action": "Drain", "timeout": "10m"}]);
        lab.change_policy(json!({"unhealthyConditions": [condition], "remediation": steps})).await?;
        lab.set_condition(&drained, json!({"type": "ExampleBroken", "status": "True"})).await?;
        lab.noted(&drained, "SwitchoverBlocked", &["shop/db", "paused"]).await?;
        let on_node = format!("--field-selector=spec.nodeName={drained}");
        until("the writer to be evicted", || async {
            ensure!(
                lab.kubectl(&["get", "pods", "--output=name", &on_node]).await?.is_empty(),
                "it is there"
            );
            Ok(())
        })
        .await?;
        let pod = db.pods.get("db-b-0").await?;
        ensure!(pod.uid() == primary && pod.metadata.deletion_timestamp.is_none(), "the primary was evicted");

        db.request("PATCH /config", &json!({"pause": null})).await?;
        lab.on_timeline(&drained, &["SwitchoverBlocked", "SwitchingOver", "PrimaryMoved"]).await?;
        until("the old primary to be evicted", || async {
            ensure!(db.pods.get_opt("db-b-0").await?.is_none_or(|pod| pod.uid() != primary), "it is there");
            Ok(())
        })
        .await?;
        check_leader(&db, "db-a-0").await?;
        client.check_nothing_lost().await?;

        clean_up(lab, "shop").await?;
        lab.set_condition(&drained, json!({"type": "ExampleBroken", "$patch": "delete"})).await?;
        lab.closed(&drained, Outcome::CameBack).await.map(drop)
    })
}

#[test]
fn a_new_leader_moves_the_primaries_that_can_move_and_names_the_rest() -> Result<()> {
    scenario(Cluster::ThreeNodes, async |lab| {
        let mut sync = Layout::new("bank", "sync", &["n1", "n2", "n3"]);
        sync.settings = json!({"synchronous_mode": true});
        sync.members[1].1 = json!({"nosync": true, "failover_priority": 9});
        let solo_and_standby = async {
            let solo = lab.database(Layout { zalando: true, ..Layout::new("bank", "solo", &["n1"]) }).await?;
            let settings =
                json!({"standby_cluster": {"host": solo.address("solo-a-0").await?, "port": 5432}});
            let standby = Layout { zalando: true, settings, ..Layout::new("bank", "standby", &["n1", "n2"]) };
            let answers = [
                ("hangs", "cat >/dev/null"),
                (
                    "garbles",
                    r"read -r _; printf 'HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\n<html>'; cat >/dev/null",
                ),
                ("floods", r"read -r _; printf 'HTTP/1.0 200 OK\r\n\r\n'; yes"),
            ];
            let impostors = json!({"apiVersion": "v1", "kind": "List", "items": answers.map(impostor)});
            lab.apply(impostors).await?;
            anyhow::Ok((solo, lab.database(standby).await?))
        };
        let patroni = json!({"namespaces": ["bank"], "credentialsSecret": "patroni"});
        let (sync, (solo, standby), ()) =
            tokio::try_join!(lab.database(sync), solo_and_standby, policy(lab, "Enforce", patroni))?;
        lab.share_secret("bank", "patroni", login(API_LOGIN[1])).await?;
        let (client, started) = (sync.inserter().await?, solo.sql("solo-a-0", STARTED).await?);

        let leader = lab.leader().await?;
        lab.signal(&leader, Signal::KILL).await?;
        let taint = json!({"key": "karpenter.sh/disrupted", "effect": "NoSchedule"});
        lab.change_node("n1", json!({"spec": {"taints": [taint]}})).await?;
        lab.kubectl(&["delete", "pod", "--namespace", NAMESPACE, &leader.name_any(), "--force"]).await?;
        lab.wait_for_new_leader(&leader).await?;

        lab.noted("n1", "SwitchoverFailed", &["bank/sync", "not sent unencrypted"]).await?;
        check_leader(&sync, "sync-a-0").await?;
        lab.change_policy(json!({"patroni": {"insecurePlainHTTP": true}})).await?;
        leads(&sync, "sync-c-0").await?;
        leads(&standby, "standby-b-0").await?;
        client.check_nothing_lost().await?;
        standby.settled().await?;
        ensure!(
            standby.sql("standby-b-0", "select pg_is_in_recovery()").await? == "t",
            "a standby was promoted"
        );
        lab.noted("n1", "SwitchoverBlocked", &["bank/solo", "no other member"]).await?;
        for (pod, trouble) in [("hangs", "timed out"), ("garbles", "not Patroni's"), ("floods", "over 1 MiB")]
        {
            lab.noted("n1", "SwitchoverFailed", &[&format!("bank/{pod}"), trouble]).await?;
        }
        lab.change_policy(json!({"patroni": {"timeout": "1s"}})).await?;
        lab.noted("n1", "SwitchoverTimedOut", &["bank/solo", "after 1s", "no other member"]).await?;
        ensure!(solo.sql("solo-a-0", STARTED).await? == started, "the cluster of one was restarted");

        // Another operator asks at the same moment. Either may be refused, and the cluster switches once.
        lab.change_node("n1", json!({"spec": {"taints": null}})).await?;
        lab.change_policy(json!({"patroni": {"timeout": null}})).await?;
        sync.settled().await?;
        let theirs = json!({"leader": "sync-c-0", "candidate": "sync-a-0"});
        tokio::join!(cordon(lab, "n3", true), sync.request("POST /switchover", &theirs)).0?;
        leads(&sync, "sync-a-0").await?;
        briefly("it to stay so", || check_leader(&sync, "sync-a-0")).await?;
        let members = sync.settled().await?;
        ensure!(members[0]["timeline"] == 3, "it has not switched exactly twice: {members:?}");
        client.check_nothing_lost().await?;
        clean_up(lab, "bank").await
    })
}

const STARTED: &str = "select pg_postmaster_start_time()";

fn login(password: &str) -> Value {
    json!({"username": API_LOGIN[0], "password": password})
}

/// Databases starve the probes, and no node is meant to be fenced.
async fn policy(lab: &TestLab, mode: &str, patroni: Value) -> Result<()> {
    let timing = json!({"probeInterval": "1s", "downAfter": "1m"});
    lab.enforce(json!({"mode": mode, "timing": timing, "patroni": patroni})).await
}

/// A pod with Patroni's label, whose every answer is the output of a script.
fn impostor((name, script): (&str, &str)) -> Value {
    let command = ["nc", "-ll", "-p", "8008", "-e", "sh", "-c", script];
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "bank", "labels": {"application": "patroni"}},
        "spec": {
            "nodeName": "n1",
            "serviceAccountName": "solo",
            "containers": [{"name": "api", "image": image::BUSYBOX, "command": command}],
        },
    })
}

/// Patroni undoes `pg_wal_replay_pause()` within a second, so a replica is made to lag by stopping the process.
async fn signal_replay(database: &Database, replica: &str, signal: &str) -> Result<()> {
    let pid =
        database.sql(replica, "select pid from pg_stat_activity where backend_type = 'startup'").await?;
    let send = format!("copy (select where false) to program 'kill -{signal} {pid}'");
    database.sql(replica, &send).await.map(drop)
}

async fn cordon(lab: &TestLab, node: &str, cordoned: bool) -> Result<()> {
    lab.change_node(node, json!({"spec": {"unschedulable": cordoned}})).await
}

async fn leads(database: &Database, member: &str) -> Result<()> {
    until(&format!("{member} to lead"), || check_leader(database, member)).await
}

async fn check_leader(database: &Database, expected: &str) -> Result<()> {
    let leader = database.leader().await?;
    ensure!(leader == expected, "{leader} leads, not {expected}");
    Ok(())
}

/// The namespace goes in its own time, once it is empty.
async fn clean_up(lab: &TestLab, namespace: &str) -> Result<()> {
    lab.kubectl(&["delete", "--namespace", namespace, "statefulsets,pods", "--all", "--force"]).await?;
    lab.kubectl(&["delete", "namespace", namespace, "--wait=false"]).await.map(drop)
}
