//! What the command says when there is no cluster to talk to. The lab's tests cover the rest.

use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::Result;
use serde_json::json;
use tempfile::NamedTempFile;

const EVERY_COMMAND: &[&str] = &[
    "status",
    "nodes",
    "incidents",
    "watch",
    "ui",
    "explain n1",
    "doctor",
    "room",
    "advise",
    "report n1",
    "drill n1",
    "fence n1",
    "confirm n1",
    "abort n1",
    "pause --all",
    "resume n1",
    "uninstall --yes",
];

fn fencepost(kubeconfig: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fencepost"));
    command.env_clear().env("KUBECONFIG", kubeconfig.as_ref());
    command.args(arguments.split(' ')).stdin(Stdio::null());
    command
}

/// A kubeconfig whose one context, `test`, names a server on this host that never answers.
fn silent_cluster() -> Result<(NamedTempFile, TcpListener)> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let config = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", server.local_addr()?)}}],
        "users": [{"name": "test", "user": {}}],
    });
    let file = NamedTempFile::new()?;
    serde_json::to_writer(&file, &config)?;
    Ok((file, server))
}

#[track_caller]
fn assert_one_sentence(output: &Output, words: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{said}");
    assert!(output.stdout.is_empty() && !said.contains('\x1b'), "{said}");
    assert!(said.lines().count() == 1 && said.contains(words), "{said}");
}

#[test]
fn every_command_says_that_the_kubeconfig_is_missing() -> Result<()> {
    for command in EVERY_COMMAND {
        assert_one_sentence(&fencepost("/no/such/kubeconfig", command).output()?, "/no/such/kubeconfig");
    }
    Ok(())
}

#[test]
fn a_kubeconfig_that_is_not_one_is_reported() -> Result<()> {
    let file = NamedTempFile::new()?;
    std::fs::write(&file, "users:\n- name: me\n  user: {token: hunter2}}\nclusters: []\n")?;
    let output = fencepost(&file, "status").output()?;
    assert_one_sentence(&output, "at line 3");
    assert!(!String::from_utf8(output.stderr)?.contains("hunter2"));
    Ok(())
}

#[test]
fn an_unknown_context_is_named() -> Result<()> {
    let (file, _server) = silent_cluster()?;
    assert_one_sentence(&fencepost(&file, "nodes --context prod").output()?, "prod");
    Ok(())
}

#[test]
fn the_flag_wins_over_the_variable_and_a_closed_port_is_named() -> Result<()> {
    let (file, server) = silent_cluster()?;
    let port = server.local_addr()?.port();
    drop(server);
    let output = fencepost("/no/such/kubeconfig", "status --kubeconfig").arg(file.path()).output()?;
    assert_one_sentence(&output, &format!("cannot reach the cluster at http://127.0.0.1:{port}"));
    Ok(())
}

#[test]
fn a_server_that_never_answers_is_given_up_on() -> Result<()> {
    let (file, _server) = silent_cluster()?;
    let start =
        |command: &&str| fencepost(&file, command).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    for waiting in EVERY_COMMAND.iter().map(start).collect::<io::Result<Vec<_>>>()? {
        assert_one_sentence(&waiting.wait_with_output()?, "did not answer within 4s");
    }
    Ok(())
}

#[test]
fn a_bad_command_line_is_refused_before_any_cluster_is_looked_for() -> Result<()> {
    for arguments in [
        "pause",
        "pause n1 --all",
        "pause n1 --for 5",
        "resume n1 --for 5m",
        "fence",
        "nodes -o xml",
        "pause n1 -l a=b",
        "pause --selector=",
        "explain pod/n1",
        "incidents --since soon",
    ] {
        let status = fencepost("/no/such/kubeconfig", arguments).output()?.status;
        assert_eq!(status.code(), Some(2), "{arguments}");
    }
    Ok(())
}

#[test]
fn every_command_has_an_example() -> Result<()> {
    for verb in EVERY_COMMAND.iter().filter_map(|command| command.split(' ').next()) {
        let help = String::from_utf8(fencepost("", verb).arg("--help").output()?.stdout)?;
        assert!(help.contains(&format!("Examples:\n  fencepost {verb}")), "{help}");
    }
    Ok(())
}

#[test]
fn an_error_with_nowhere_to_go_is_not_a_panic() -> Result<()> {
    let (_, closed) = io::pipe()?;
    assert_eq!(fencepost("/no/such/kubeconfig", "status").stderr(closed).status()?.code(), Some(1));
    Ok(())
}

#[test]
fn completions_need_no_cluster() -> Result<()> {
    for shell in ["bash", "zsh", "fish"] {
        let output = fencepost("/no/such/kubeconfig", "completion").arg(shell).output()?;
        assert!(
            output.status.success() && String::from_utf8(output.stdout)?.contains("print-policy"),
            "{shell}"
        );
    }
    Ok(())
}

#[test]
fn the_command_that_each_alert_names_prints_its_runbook_with_no_cluster() -> Result<()> {
    let alerts = include_str!("../../manifests/chart/monitoring/alerts.yaml");
    let commands: Vec<_> = alerts.split('`').filter_map(|it| it.strip_prefix("fencepost ")).collect();
    assert_eq!(commands.len(), alerts.matches("- alert: ").count());
    for command in commands {
        let printed = String::from_utf8(fencepost("/no/such/kubeconfig", command).output()?.stdout)?;
        assert!(
            printed.starts_with(&command.replace("runbook ", "")) && printed.lines().count() > 3,
            "{printed}"
        );
    }
    assert_one_sentence(&fencepost("", "runbook Nothing").output()?, "no runbook is about");
    Ok(())
}

#[test]
fn the_plugin_is_the_same_command_under_the_name_that_people_type() -> Result<()> {
    let plugin = Path::new(env!("CARGO_BIN_EXE_fencepost")).with_file_name("kubectl-fencepost");
    let output = Command::new(plugin).env_clear().arg("explain").output()?;
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr)?.contains("Usage: kubectl fencepost explain"));
    Ok(())
}

#[test]
fn manifests_need_no_cluster_and_run_the_image_that_is_named() -> Result<()> {
    let print = |arguments| anyhow::Ok(fencepost("/nonexistent", arguments).output()?.stdout);
    assert!(print("manifests")? == include_bytes!("../../manifests/install.yaml"));

    let list: serde_json::Value =
        serde_json::from_slice(&print("manifests --image example.com/a:2 -o json")?)?;
    let objects = list["items"].as_array().into_iter().flatten();
    let images: Vec<_> =
        objects.filter_map(|it| it.pointer("/spec/template/spec/containers/0/image")).collect();
    assert_eq!(images, ["example.com/a:2"; 2]);
    Ok(())
}
