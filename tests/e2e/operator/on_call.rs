//! An account that has the role `fencepost-on-call`, and nothing else.

use std::process::Output;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::support::{TIMEOUT, TestLab, until};

pub struct OnCall<'a> {
    lab: &'a TestLab,
    kubeconfig: NamedTempFile,
}

impl<'a> OnCall<'a> {
    pub async fn new(lab: &'a TestLab) -> Result<Self> {
        lab.kubectl(&["create", "serviceaccount", "ana"]).await?;
        let role = ["--clusterrole=fencepost-on-call", "--serviceaccount=default:ana"];
        lab.kubectl(&[&["create", "clusterrolebinding", "ana"], &role[..]].concat()).await?;
        let mut config: Value = serde_saphyr::from_str(&std::fs::read_to_string(lab.kubeconfig())?)?;
        config["users"][0]["user"] = json!({"token": lab.kubectl(&["create", "token", "ana"]).await?.trim()});
        let account = Self { lab, kubeconfig: NamedTempFile::new()? };
        serde_json::to_writer(&account.kubeconfig, &config)?;
        until("the role to take effect", || account.fencepost("status")).await?;
        Ok(account)
    }

    /// Returns all that it printed.
    pub async fn fencepost(&self, arguments: &str) -> Result<String> {
        let (succeeded, said) = self.run(self.lab.fencepost_command()?, arguments).await?;
        ensure!(succeeded && !said.contains("lack the rights"), "{arguments}: {said}");
        Ok(said)
    }

    pub async fn is_refused(&self, kubectl_arguments: &str, words: &str) -> Result<()> {
        let (succeeded, said) = self.run(self.lab.kubectl_command(), kubectl_arguments).await?;
        ensure!(!succeeded && said.contains(words), "{kubectl_arguments}: {said}");
        Ok(())
    }

    async fn run(&self, mut command: Command, arguments: &str) -> Result<(bool, String)> {
        command.env("KUBECONFIG", self.kubeconfig.path()).args(arguments.split(' ')).kill_on_drop(true);
        let output = tokio::time::timeout(TIMEOUT, command.output()).await;
        let Output { status, stdout, stderr } =
            output.with_context(|| format!("{arguments} did not end"))??;
        Ok((status.success(), String::from_utf8([stdout, stderr].concat())?))
    }
}
