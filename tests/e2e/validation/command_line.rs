//! What `fencepost` writes and refuses with no aggregator to answer it.

mod removal;
mod room;

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Result, ensure};
use fencepost_lab::{cargo, eventually};
use fencepost_proto::core::policy::Pause;
use fencepost_proto::crd::{NodeIncident, NodeIncidentSpec};
use fencepost_proto::names;
use k8s_openapi::api::core::v1::{Namespace, Node};
use kube::api::{ListParams, Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{DEADLINE, bare_lab, install};
use crate::support::PooledLab;

struct User {
    lab: PooledLab,
    program: PathBuf,
}

impl User {
    async fn of_a_bare_lab() -> Result<Self> {
        let program = cargo::build(&["fencepost"], false).await?.join("fencepost");
        Ok(Self { lab: bare_lab().await?, program })
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.lab.command(&self.program);
        command.args(arguments.split(' ')).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    async fn succeeds(&self, arguments: &str) -> Result<String> {
        let output = self.command(arguments).output().await?;
        ensure!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    async fn fails(&self, arguments: &str, words: &str) -> Result<()> {
        let output = self.command(arguments).output().await?;
        let said = String::from_utf8(output.stderr)?;
        let last = said.lines().last().unwrap_or_default();
        ensure!(output.status.code() == Some(1) && last.contains(words), "{arguments}: {said}");
        Ok(())
    }
}

#[tokio::test]
async fn the_command_says_what_is_missing() -> Result<()> {
    let user = User::of_a_bare_lab().await?;
    for arguments in
        ["status", "fence n1 --yes", "pause n1", "explain n1", "doctor", "drill n1", "uninstall --yes"]
    {
        user.fails(arguments, "fencepost is not installed").await?;
    }

    install(&user.lab, &[]).await?;
    eventually("the resources to be discovered", DEADLINE, || {
        user.fails("nodes", "no aggregator is running")
    })
    .await?;
    for verb in ["fence", "confirm", "abort", "pause", "resume", "explain"] {
        user.fails(&format!("{verb} n9"), "no Node named n9").await?;
    }
    // A suggestion is left out if the API server is slow to give it.
    for verb in ["explain", "doctor", "drill", "nodes", "incidents", "room"] {
        let arguments = format!("{verb} n1x");
        eventually("a suggestion", DEADLINE, || user.fails(&arguments, "did you mean n1?")).await?;
    }
    user.fails("pause --policy none", "no NodePolicy named none").await?;
    user.fails("confirm n1 --yes", "no open incident").await?;
    user.fails("abort n1", "no open incident").await?;

    let mut kubeconfig = Kubeconfig::read_from(user.lab.kubeconfig())?;
    for credentials in kubeconfig.auth_infos.iter_mut().filter_map(|user| user.auth_info.as_mut()) {
        credentials.impersonate = Some("visitor".into());
    }
    let visitor = user.lab.kubeconfig().with_file_name("visitor");
    std::fs::write(&visitor, serde_json::to_vec(&kubeconfig)?)?;
    for arguments in ["status", "fence n1 --yes", "pause --all", "explain n1", "doctor", "drill n1", "room"] {
        user.fails(&format!("{arguments} --kubeconfig {}", visitor.display()), "you lack the rights").await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_command_stores_its_requests_where_the_aggregator_reads_them() -> Result<()> {
    let user = User::of_a_bare_lab().await?;
    install(&user.lab, &[]).await?;
    let (nodes, namespaces) = (Api::<Node>::all(user.lab.client()), Api::<Namespace>::all(user.lab.client()));
    let incidents = Api::<NodeIncident>::all(user.lab.client());

    eventually("the resources to be discovered", DEADLINE, || user.succeeds("pause n1 --for 1h")).await?;
    let pause = Pause::from_annotation(Some(&nodes.get("n1").await?.annotations()[names::PAUSED]));
    assert!(matches!(pause, Pause::Until(_)), "{pause}");
    user.succeeds("resume n1").await?;
    assert!(!nodes.get("n1").await?.annotations().contains_key(names::PAUSED));

    user.lab.add_node(json!({"metadata": {"name": "n2", "labels": {"rack": "r7"}}})).await?;
    let paused = async || {
        let all = nodes.list(&ListParams::default()).await?;
        anyhow::Ok(Vec::from_iter(
            all.iter().filter(|it| it.annotations().contains_key(names::PAUSED)).map(Node::name_any),
        ))
    };
    user.fails("pause n1 n9", "no Node named n9").await?;
    user.fails("pause -l rack=r9", "no Node matches rack=r9").await?;
    user.succeeds("pause node/n1 n2 --for 1d").await?;
    assert_eq!(paused().await?, ["n1", "n2"]);
    let resumed: Value = serde_json::from_str(&user.succeeds("resume -l rack=r7 -o json").await?)?;
    assert_eq!(resumed, json!([{"kind": "Node", "name": "n2", "paused": null}]));
    assert_eq!(paused().await?, ["n1"]);

    user.succeeds("pause --all").await?;
    install(&user.lab, &["logLevel=debug"]).await?;
    assert_eq!(namespaces.get(names::NAMESPACE).await?.annotations()[names::PAUSED], "true");

    user.fails("fence n1", "nothing was done").await?;
    assert!(incidents.list(&ListParams::default()).await?.items.is_empty());

    user.fails("fence n1 --yes --timeout 1s", "the request is withdrawn").await?;
    let all = incidents.list(&ListParams::default()).await?.items;
    assert!(all.len() == 1 && !all[0].spec.fence_requested, "{all:?}");

    let stored = user.succeeds("fence n1 --yes --no-wait -o json").await?;
    let name = serde_json::from_str::<NodeIncident>(&stored)?.name_any();
    user.fails("fence n1 --yes --timeout 1s", "another request to fence it stands").await?;
    let all = incidents.list(&ListParams::default()).await?.items;
    assert!(all.len() == 1 && all[0].spec.fence_requested && all[0].status.is_none(), "{all:?}");

    let store =
        async |patch: Value| incidents.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await;
    store(json!({"spec": {"mode": "Enforce"}, "status": {"bootID": "boot"}})).await?;
    let stored = user.succeeds("explain n1").await?;
    assert!(stored.contains("no aggregator is running") && stored.contains(&name), "{stored}");
    user.fails("confirm n1", "nothing was done").await?;
    user.succeeds("confirm n1 --yes --no-wait").await?;
    assert_eq!(incidents.get(&name).await?.spec.confirmed_boot_id, Some("boot".into()));

    let close_when_asked = eventually("the abort to be requested", DEADLINE, || async {
        ensure!(incidents.get(&name).await?.spec.abort_requested, "it is not");
        Ok(store(json!({"status": {"phase": "Closed"}})).await?)
    });
    tokio::try_join!(user.succeeds("abort n1"), close_when_asked)?;

    let gone = NodeIncidentSpec { node_name: "gone".into(), ..NodeIncidentSpec::default() };
    incidents.create(&Default::default(), &NodeIncident::new("gone-1", gone)).await?;
    let explained: Value = serde_json::from_str(&user.succeeds("explain gone -o json").await?)?;
    assert_eq!(explained["unavailable"], "the Node has been deleted");
    assert_eq!(explained["incidents"][0]["metadata"]["name"], "gone-1");

    let (_, closed) = std::io::pipe()?;
    let status = user.command("resume --all").stdout(closed).status().await?;
    assert_eq!(status.code(), Some(141));
    Ok(())
}
