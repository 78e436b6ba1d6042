//! `fencepost confirm`

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use fencepost_proto::core::ids::BootId;
use fencepost_proto::core::incident::{Phase, Record, RequestKind};
use fencepost_proto::core::policy::Mode;
use fencepost_proto::crd::NodeIncident;
use kube::ResourceExt;
use serde_json::json;

use crate::author::Reason;
use crate::cluster::Cluster;
use crate::follow::{Asked, Follow};
use crate::incidents::{self, Request};
use crate::output::{Format, note};
use crate::{arguments, prompt};

#[derive(Args)]
pub struct Confirm {
    /// The node that you know to be off
    #[arg(value_parser = arguments::node)]
    node: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    follow: Follow,
}

impl Confirm {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let node = &self.node;
        let existing = incidents::of_node(cluster, node).await?;
        // A storage fence can outlive its Node, so the Node is read only to catch a typing error.
        if existing.is_empty() {
            cluster.node(node).await?;
        }
        let (asked_about, boot) = confirmable(node, &existing)?;
        if !self.yes {
            note(format!("fencepost will assume that {node} has stopped, and start its pods elsewhere."));
            note(
                "If it is only cut off or hung, two copies will write to the same volumes and can corrupt them.",
            );
            prompt::ask(&format!("Have you made sure that {node} is powered off, and will stay off?"))
                .await?;
        }

        let author = self.reason.author(cluster, RequestKind::Confirm).await;
        let submit = incidents::submit(cluster, node, |existing| {
            let (open, boot_now) = confirmable(node, existing)?;
            ensure!(
                open.uid() == asked_about.uid() && boot_now == boot,
                "{node} has a new incident since you were asked, so nothing was done"
            );
            Ok(Request::Set(open.clone(), json!({"confirmedBootID": boot})).by(&author))
        });
        self.follow.run(cluster, format, node, Asked::Confirm, submit).await?;

        let pass_on = incidents::submit(cluster, node, |existing| {
            Ok(match earlier_fence(existing, asked_about, boot) {
                Some(earlier) => Request::Set(earlier.clone(), json!({"confirmedBootID": boot})).by(&author),
                None => Request::Leave(asked_about.clone()),
            })
        });
        pass_on.await.map(drop).context("the storage fence of an earlier incident was not told")
    }
}

/// An incident that has closed, and still holds a storage fence of the same boot.
fn earlier_fence<'a>(
    existing: &'a [NodeIncident],
    confirmed: &NodeIncident,
    boot: &BootId,
) -> Option<&'a NodeIncident> {
    let holds_it = |record: &Record| record.holds_storage() && record.boot == *boot;
    existing.iter().find(|it| it.name_any() != confirmed.name_any() && it.record().is_some_and(holds_it))
}

/// The incident to confirm, and the boot that it is about.
fn confirmable<'a>(node: &str, existing: &'a [NodeIncident]) -> Result<(&'a NodeIncident, &'a BootId)> {
    let holding = || existing.iter().find(|it| it.record().is_some_and(Record::holds_storage));
    let open = incidents::open(existing)
        .or_else(holding)
        .with_context(|| format!("{node} has no open incident, so there is nothing to confirm"))?;
    let name = open.name_any();
    let Some(record) = open.record() else { bail!("no aggregator has taken up the incident {name} yet") };
    if record.outcome.is_some() && record.holds_storage() {
        return Ok((open, &record.boot));
    }
    ensure!(!incidents::is_closing(open), "the incident {name} is closing, so there is nothing to confirm");
    ensure!(record.phase != Phase::Recovering, "{node} is already recovering from its fence");
    ensure!(
        open.spec.mode == Mode::Enforce,
        "{node} is in Observe mode, in which nothing is released; select it with a NodePolicy that has `mode: Enforce`"
    );
    ensure!(
        !record.boot.as_str().is_empty(),
        "{node} has never reported a boot ID, so there is no boot to confirm"
    );
    Ok((open, &record.boot))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::incidents::tests::incident;

    fn boot_of(mode: &str, status: Value) -> Result<String> {
        confirmable("n1", &[incident("i", json!({"mode": mode}), status)]).map(|(_, boot)| boot.to_string())
    }

    #[test]
    fn a_confirmation_names_the_boot_of_the_open_incident() {
        assert_eq!(boot_of("Enforce", json!({"phase": "Fencing", "bootID": "boot"})).unwrap(), "boot");
    }

    #[test]
    fn a_confirmation_also_reaches_an_earlier_storage_fence_of_the_same_boot_only() {
        let holding = json!({"phase": "Closed", "bootID": "boot", "storage": {"fence": {"released": true}}});
        let all = [incident("earlier", json!({}), holding), incident("open", json!({}), json!({}))];
        let found =
            |confirmed: usize, boot: &str| earlier_fence(&all, &all[confirmed], &boot.into()).is_some();
        assert_eq!([found(1, "boot"), found(1, "another"), found(0, "boot")], [true, false, false]);
    }

    #[test]
    fn a_confirmation_that_could_have_no_effect_is_refused() {
        for (mode, status, why) in [
            ("Enforce", json!({"phase": "Closed", "bootID": "boot"}), "no open incident"),
            ("Enforce", Value::Null, "taken up"),
            ("Enforce", json!({"outcome": "CameBack", "bootID": "boot"}), "closing"),
            ("Enforce", json!({"phase": "Recovering", "bootID": "boot"}), "recovering"),
            ("Enforce", json!({}), "boot ID"),
            ("Observe", json!({"bootID": "boot"}), "Observe"),
        ] {
            assert!(boot_of(mode, status).unwrap_err().to_string().contains(why), "{why}");
        }
    }
}
