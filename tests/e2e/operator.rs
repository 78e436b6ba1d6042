//! The commands with which an operator steps in.

mod on_call;

use anyhow::{Result, ensure};
use fencepost_lab::BmcMode;
use fencepost_proto::core::incident::Outcome;
use fencepost_proto::core::proof::ProofMethod;
use fencepost_proto::crd::{NodeIncident, NodeIncidentSpec};
use kube::ResourceExt;
use serde_json::json;

use self::on_call::OnCall;
use crate::support::Cluster::ThreeNodes;
use crate::support::{POLICY, scenario, until};

#[test]
fn fence_stops_a_healthy_node_before_it_moves_its_pod() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.fencepost(&["fence", &node]).await.expect_err("it did not ask first");
        lab.check_no_incident().await?;

        lab.fencepost(&["fence", &node, "--yes", "--reason", "disk errors"]).await?;
        lab.moved(&node, &writer).await?;
        let requests = lab.recovered(&node, ProofMethod::Power).await?.requests;
        ensure!(
            requests.iter().map(|it| (&*it.author.user, &*it.author.reason)).eq([("admin", "disk errors")])
        );
        ensure!(lab.events_of(&node, "FenceRequested").await? == ["admin asked for a fence: disk errors"]);
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn with_only_the_on_call_role_confirm_stands_in_for_a_bmc_that_died_with_its_server() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        let ana = OnCall::new(lab).await?;
        for scope in [&*node, &format!("--policy {POLICY}"), "--all"] {
            ana.fencepost(&format!("pause {scope} --for 1d --reason=cables")).await?;
            ana.fencepost(&format!("resume {scope}")).await?;
        }
        until("doctor to find room", || async {
            let said = ana.fencepost(&format!("doctor node/{node}")).await?;
            ensure!(said.contains("Room        ok") && said.contains("Not modelled"), "{said}");
            Ok(())
        })
        .await?;
        let agent = lab.agent(&node).await?.name_any();
        for (arguments, words) in [
            (format!("label node {node} pool=other"), "only a pause"),
            (format!("taint node {node} theirs:NoExecute"), "only a pause"),
            (
                format!(r#"patch nodepolicy {POLICY} --type=merge -p {{"spec":{{"mode":"Observe"}}}}"#),
                "only a pause",
            ),
            ("label namespace fencepost team=other".to_owned(), "only a pause"),
            (format!("port-forward -n fencepost {agent} :9741"), "only to fencepost's aggregator"),
            ("get secret bmc -n fencepost".to_owned(), "forbidden"),
        ] {
            ana.is_refused(&arguments, words).await?;
        }

        lab.power_off_with_bmc(&node).await?;
        lab.blocked(&node, "NoProof").await?;
        until("explain to name the runbook", || async {
            let said = ana.fencepost(&format!("explain {node}")).await?;
            ensure!(said.contains("`fencepost runbook NoProof`"), "{said}");
            Ok(())
        })
        .await?;
        ana.fencepost(&format!("confirm {node} --yes")).await?;
        lab.moved(&node, &writer).await?;
        lab.blocked(&node, "StaysOff").await?;
        lab.power_on(&node).await?;
        lab.recovered(&node, ProofMethod::Manual).await?;
        let listed = ana.fencepost("incidents --since 1d -o wide").await?;
        ensure!(listed.contains("DURATION") && listed.contains("BEGAN"), "{listed}");
        Ok(())
    })
}

#[test]
fn confirm_is_refused_for_a_node_that_is_still_heard() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.set_bmc(&node, BmcMode::Dead).await?;
        lab.fencepost(&["fence", &node, "--yes", "--no-wait"]).await?;
        lab.blocked(&node, "NoProof").await?;

        let refusal = lab.fencepost(&["confirm", &node, "--yes"]).await.expect_err("it was believed");
        ensure!(format!("{refusal:#}").contains("still running"), "{refusal:#}");
        lab.stays_unreleased(&node, &writer).await?;
        lab.fencepost(&["abort", &node]).await.map(drop)
    })
}

#[test]
fn abort_undoes_the_containment_and_leaves_the_node_alone() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.partition_with_dead_bmc(&node).await?;
        lab.contained(&node).await?;

        lab.fencepost(&["abort", &node]).await?;
        lab.closed(&node, Outcome::Aborted).await?;
        lab.set_bmc(&node, BmcMode::Ok).await?;
        lab.wait_for_verdict(&node, "Down").await?;
        lab.stays_untouched(&node, &writer).await
    })
}

#[test]
fn a_pause_of_the_node_its_policy_or_everything_holds_the_fence() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        let scopes =
            [(&[&*node][..], "the node"), (&["--policy", POLICY], "its policy"), (&["--all"], "everything")];
        for (scope, _) in scopes {
            lab.fencepost(&[&["pause", "--reason=new cables"], scope].concat()).await?;
        }
        for object in [&*node, POLICY, "fencepost"] {
            let events = lab.events_of(object, "Paused").await?;
            ensure!(events[0].ends_with("is paused, as admin asked: new cables"), "{events:?}");
        }
        lab.partition(&[&node]).await?;
        lab.blocked(&node, "Paused").await?;
        // A request waits too.
        lab.fencepost(&["fence", &node, "--yes", "--no-wait"]).await?;

        for (scope, subject) in scopes {
            until(&format!("the pause of {subject} to be what holds the node"), || async {
                let why = lab.blocked(&node, "Paused").await?;
                ensure!(why.starts_with(subject), "{why}");
                Ok(())
            })
            .await?;
            lab.stays_untouched(&node, &writer).await?;
            lab.fencepost(&[&["resume"], scope].concat()).await?;
        }
        lab.events_of(&node, "Resumed").await?;
        lab.moved(&node, &writer).await?;
        lab.recovered(&node, ProofMethod::Power).await.map(drop)
    })
}

#[test]
fn a_fence_that_fails_leaves_no_request_behind() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.fencepost(&["pause", "--all"]).await?;
        let failure = lab.fencepost(&["fence", &node, "--yes"]).await.expect_err("the pause did not hold");
        ensure!(format!("{failure:#}").contains("the request is withdrawn"), "{failure:#}");
        lab.fencepost(&["resume", "--all"]).await?;
        lab.closed(&node, Outcome::CameBack).await?;
        lab.stays_untouched(&node, &writer).await
    })
}

#[test]
fn a_programs_request_fences_once_and_not_again_when_a_backup_restores_it() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, _) = lab.protected_writer(json!({})).await?;
        let spec = NodeIncidentSpec { node_name: node.clone(), fence_requested: true, ..Default::default() };
        lab.incident_api().create(&Default::default(), &NodeIncident::new("by-program", spec)).await?;
        lab.recovered(&node, ProofMethod::Power).await?;

        let backup = NodeIncident::new("by-program", lab.incident(&node).await?.spec);
        lab.kubectl(&["delete", "nodeincident", "by-program"]).await?;
        lab.incident_api().create(&Default::default(), &backup).await?;
        lab.closed(&node, Outcome::CameBack).await?;
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn the_only_etcd_node_is_neither_drilled_nor_fenced() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.change_node(&node, json!({"metadata": {"labels": {"node-role.kubernetes.io/etcd": "true"}}}))
            .await?;
        until("`doctor` to say so", || async {
            ensure!(lab.fencepost(&["doctor", &node]).await.is_err());
            Ok(())
        })
        .await?;
        let refusal = lab.fencepost(&["drill", &node, "--yes"]).await.expect_err("it was drilled");
        ensure!(format!("{refusal:#}").contains("etcd needs 1 of its 1 members"), "{refusal:#}");
        lab.fencepost(&["fence", &node, "--yes", "--no-wait"]).await?;
        lab.blocked(&node, "ControlPlane").await?;
        lab.stays_unfenced(&node, &writer).await?;
        lab.fencepost(&["abort", &node]).await.map(drop)
    })
}
