//! A check's status, in OpenShift's form.

use fencepost_core::machine::{Notice, Tally};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::openshift::MachineHealthCheck;
use crate::kubernetes::api;
use crate::leader::LeaderGuard;

const ALLOWED: &str = "RemediationAllowed";
/// Present only while it is False.
const TEMPLATE: &str = "ExternalRemediationTemplateAvailable";

/// Writes the status if it has changed. `tally` is an error for a check whose Machines cannot be counted.
pub async fn store(
    guard: &LeaderGuard,
    check: &MachineHealthCheck,
    tally: Result<Tally, &Notice>,
    template: Option<&Notice>,
) -> anyhow::Result<()> {
    let status = status(&check.status, tally, template, guard.replica.clock.wall());
    if status.as_object().into_iter().flatten().all(|(field, value)| check.status[field] == *value) {
        return Ok(());
    }
    let patch = json!({"metadata": {"resourceVersion": check.resource_version()}, "status": status});
    let namespace = check.namespace().unwrap_or_default();
    let api = Api::<MachineHealthCheck>::namespaced(guard.replica.client.clone(), &namespace);
    guard.check()?;
    let written =
        api::call(api.patch_status(&check.name_any(), &PatchParams::default(), &Patch::Merge(patch))).await;
    // After a conflict, the watch brings the newer check, which is then reconciled.
    Ok(api::unless_gone(written)?)
}

fn status(old: &Value, tally: Result<Tally, &Notice>, template: Option<&Notice>, now: Timestamp) -> Value {
    let failing = |type_, severity, reason: &str, message: &str| json!({"type": type_, "status": "False", "severity": severity, "reason": reason, "message": message});
    let allowed = match tally.map(|tally| tally.short_circuit()) {
        Ok(None) => json!({"type": ALLOWED, "status": "True"}),
        Ok(Some(why)) => failing(ALLOWED, "Warning", "TooManyUnhealthy", &why),
        Err(problem) => failing(ALLOWED, "Error", problem.reason, &problem.message),
    };
    let template = template.map(|problem| failing(TEMPLATE, "Error", problem.reason, &problem.message));

    let earlier = || old["conditions"].as_array().into_iter().flatten();
    let stamped = |mut condition: Value| {
        let same =
            earlier().find(|it| it["type"] == condition["type"] && it["status"] == condition["status"]);
        let since = same.map_or_else(|| format!("{now:.0}").into(), |it| it["lastTransitionTime"].clone());
        condition["lastTransitionTime"] = since;
        condition
    };
    let others = earlier().filter(|it| it["type"] != ALLOWED && it["type"] != TEMPLATE).cloned();
    let conditions: Vec<_> = [allowed].into_iter().chain(template).map(stamped).chain(others).collect();
    json!({
        "expectedMachines": tally.ok().map(|tally| tally.expected),
        "currentHealthy": tally.ok().map(|tally| tally.healthy),
        "remediationsAllowed": tally.map_or(0, |tally| tally.remediations_allowed().min(i32::MAX as usize)),
        "conditions": conditions,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_keeps_its_time_until_its_status_changes_and_other_conditions_stay() {
        let tally = |healthy| Ok(Tally { expected: 2, healthy, max_unhealthy: "1".parse().unwrap() });
        let [noon, later] = ["2030-01-01T12:00:00Z", "2030-01-01T13:00:00Z"];
        let theirs = json!({"type": "Theirs", "status": "True"});
        let first = status(&json!({"conditions": [theirs]}), tally(2), None, noon.parse().unwrap());
        let allowed = json!({"type": ALLOWED, "status": "True", "lastTransitionTime": noon});
        assert_eq!(first["conditions"], json!([allowed, theirs]));

        let next =
            |healthy| status(&first, tally(healthy), None, later.parse().unwrap())["conditions"].take();
        assert_eq!(next(1), first["conditions"]);
        assert_eq!(next(0)[0]["lastTransitionTime"], later);
    }
}
