//! Following an incident until a request has had its effect, or plainly will not.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use fencepost_proto::core::incident::{Entry, Phase, Record};
use fencepost_proto::core::time::Spoken;
use fencepost_proto::crd::NodeIncident;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, has_code};
use crate::output::Format;
use crate::{arguments, incidents, text};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A request often lifts a block, and a failed method is retried, so a block must last before it is believed.
const BLOCKED_FOR: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Follow {
    /// Return once the request is stored
    #[arg(long)]
    no_wait: bool,
    /// How long to wait. The request stands afterwards
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = arguments::duration)]
    timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Asked {
    Fence,
    Confirm,
    Abort,
}

#[derive(Debug, PartialEq)]
enum Progress {
    Done(String),
    Failed(String),
    Blocked(String),
    Waiting(String),
}

impl Follow {
    pub async fn run(
        &self,
        cluster: &Cluster,
        format: Format,
        mut incident: NodeIncident,
        asked: Asked,
    ) -> Result<()> {
        let outcome = if self.no_wait {
            Ok(format!("The request is stored in the incident {}.", incident.name_any()))
        } else {
            self.until_settled(cluster, format, &mut incident, asked).await
        };
        let summary = outcome.as_deref().map(text::printable).unwrap_or_default();
        format.print(&incident, || summary)?;
        outcome.map(drop)
    }

    async fn until_settled(
        &self,
        cluster: &Cluster,
        format: Format,
        incident: &mut NodeIncident,
        asked: Asked,
    ) -> Result<String> {
        let (api, name) = (incidents::api(cluster), incident.name_any());
        let stands = match asked {
            Asked::Abort => "the request stands".to_owned(),
            _ => format!("the request stands until `fencepost abort {}`", incident.spec.node_name),
        };
        let started = Instant::now();
        let mut last_unblocked = started;
        let mut shown: Vec<Entry> = Vec::new();
        // The node that is being fenced may be the one whose API server this was.
        let mut unreadable = None;
        loop {
            let timeline = incident.record().map(|record| record.timeline.clone()).unwrap_or_default();
            for entry in timeline.iter().filter(|entry| !shown.contains(entry)) {
                format.narrate(&text::event(entry.time, &entry.step, &entry.message))?;
            }
            shown = timeline;

            let state = match (unreadable.take(), progress(incident, asked)) {
                (None, Progress::Done(summary)) => return Ok(summary),
                (None, Progress::Failed(why)) => bail!(why),
                (None, Progress::Blocked(why)) if last_unblocked.elapsed() >= BLOCKED_FOR => {
                    bail!("{why}; {stands}")
                }
                (None, Progress::Blocked(why)) => why,
                (None, Progress::Waiting(state)) | (Some(state), _) => {
                    last_unblocked = Instant::now();
                    state
                }
            };
            if started.elapsed() >= self.timeout {
                bail!("after {}, {state}; {stands}", Spoken(self.timeout));
            }

            sleep(POLL_INTERVAL).await;
            match cluster.attempt(api.get_opt(&name)).await {
                Ok(Ok(Some(fresh))) if fresh.uid() == incident.uid() => *incident = fresh,
                Ok(Ok(_)) if asked == Asked::Abort => return Ok(format!("The incident {name} is gone.")),
                Ok(Ok(_)) => bail!("the incident {name} was deleted, and the request with it"),
                Ok(Err(error)) if has_code(&error, 403) => bail!("{}; {stands}", cluster.explain(error)),
                Ok(Err(error)) => unreadable = Some(cluster.explain(error).to_string()),
                Err(silence) => unreadable = Some(silence.to_string()),
            }
        }
    }
}

fn progress(incident: &NodeIncident, asked: Asked) -> Progress {
    let (name, spec) = (incident.name_any(), &incident.spec);
    let node = &spec.node_name;
    let Some(record) = incident.record() else {
        return Progress::Waiting(format!("no aggregator has taken up the incident {name}"));
    };
    // A node that boots again in time goes from Fenced to Recovering with its pods unreleased.
    let is_past_release = matches!(record.phase, Phase::Recovering | Phase::Closed);
    let is_released = record.phase == Phase::Released
        || (is_past_release && record.timeline.iter().any(|entry| entry.step == "Released"));

    match (asked, &record.proof) {
        (Asked::Abort, _) if !record.is_open() => Progress::Done(format!("The incident {name} is closed.")),
        (Asked::Fence | Asked::Confirm, Some(proof)) if is_released => Progress::Done(format!(
            "{node} is fenced (proof: {:?}), and its pods are released.",
            proof.method()
        )),
        (Asked::Fence | Asked::Confirm, Some(_)) if is_past_release => {
            Progress::Failed(format!("{node} was fenced, but the release of its pods did not finish"))
        }
        _ if !record.is_open() => {
            let outcome = record.outcome.map(|outcome| format!(" as {outcome:?},")).unwrap_or_default();
            Progress::Failed(format!("the incident {name} closed{outcome} without a proof"))
        }
        (Asked::Fence, None) if !spec.fence_requested => {
            Progress::Failed(format!("the request to fence {node} was dropped{}", refusal(record)))
        }
        (Asked::Confirm, None) if spec.confirmed_boot_id.is_none() => {
            Progress::Failed(format!("the confirmation that {node} is off was refused{}", refusal(record)))
        }
        _ => match incident.blocked() {
            Some(blocked) => Progress::Blocked(format!(
                "the incident {name} is blocked: {}",
                blocked.message.trim_end_matches('.')
            )),
            None => Progress::Waiting(format!("the incident {name} is still {}", record.phase)),
        },
    }
}

/// Why the aggregator last cleared a request.
fn refusal(record: &Record) -> String {
    let clears = |step: &str| matches!(step, "RequestDropped" | "ConfirmationRefused" | "ProofWithdrawn");
    let entry = record.timeline.iter().rfind(|entry| clears(&entry.step));
    entry.map(|entry| format!(": {}", entry.message)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::incidents::tests::{incident, proof};

    fn of(asked: Asked, spec: Value, status: Value) -> Progress {
        progress(&incident("i", spec, status), asked)
    }

    fn entry(step: &str) -> Value {
        json!({"time": "2030-01-01T00:00:00Z", "step": step, "message": format!("said in {step}")})
    }

    fn fence(status: Value) -> Progress {
        of(Asked::Fence, json!({"fenceRequested": true}), status)
    }

    #[test]
    fn a_fence_is_done_only_with_a_proof_and_a_release() {
        assert!(matches!(fence(Value::Null), Progress::Waiting(_)));
        assert!(matches!(fence(json!({"phase": "Fenced", "proof": proof()})), Progress::Waiting(_)));
        assert!(matches!(fence(json!({"phase": "Released", "proof": proof()})), Progress::Done(_)));
        for phase in ["Recovering", "Closed"] {
            let after = |step| fence(json!({"phase": phase, "proof": proof(), "timeline": [entry(step)]}));
            assert!(matches!(after("Released"), Progress::Done(_)), "{phase}");
            assert!(matches!(after("Fenced"), Progress::Failed(_)), "{phase}");
        }
        assert!(matches!(fence(json!({"phase": "Closed"})), Progress::Failed(_)));
    }

    #[test]
    fn a_block_is_reported_in_the_aggregators_words() {
        let blocked = json!({
            "type": "Blocked", "status": "True", "reason": "Paused", "message": "n1 is paused.",
            "lastTransitionTime": "2030-01-01T00:00:00Z",
        });
        let expected = Progress::Blocked("the incident i is blocked: n1 is paused".into());
        assert_eq!(fence(json!({"conditions": [blocked]})), expected);
    }

    #[test]
    fn a_request_that_the_aggregator_cleared_fails_with_its_reason() {
        let status = |step| json!({"timeline": [entry(step), entry("Contained")]});
        let refused = "the confirmation that n1 is off was refused: said in ConfirmationRefused";
        assert_eq!(
            of(Asked::Confirm, json!({}), status("ConfirmationRefused")),
            Progress::Failed(refused.into())
        );
        let dropped = "the request to fence n1 was dropped: said in RequestDropped";
        assert_eq!(of(Asked::Fence, json!({}), status("RequestDropped")), Progress::Failed(dropped.into()));
    }

    #[test]
    fn an_abort_is_done_when_the_incident_is_closed_and_no_sooner() {
        let abort = |status| of(Asked::Abort, json!({"abortRequested": true}), status);
        assert!(matches!(abort(json!({"phase": "Released", "proof": proof()})), Progress::Waiting(_)));
        assert!(matches!(abort(json!({"phase": "Closed"})), Progress::Done(_)));
    }
}
