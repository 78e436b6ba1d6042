//! A check's limit on unhealthy nodes, as `budget.maxUnhealthy`.

use anyhow::{Result, bail};
use fencepost_proto::core::policy::Limit;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::field::Field;
use super::object::{Kind, Object};
use super::report::Report;

const MOST_NODES: u32 = 999_999;

/// `None` if the check allows no remediation at all.
pub fn max_unhealthy(check: &Object, report: &mut Report) -> Result<Option<IntOrString>> {
    let spec = check.get("spec");
    // OpenShift takes a negative number for none.
    if spec.get("maxUnhealthy").number().is_ok_and(|number| number < 0) {
        return Ok(None);
    }
    let (least, most) = (read(&spec.get("minHealthy"))?, read(&spec.get("maxUnhealthy"))?);
    let mut rounds_up = false;
    let limit = match (check.kind, least, most) {
        (Kind::MachineHealthCheck, _, most) => most.unwrap_or(Limit::Percent(100)),
        (_, Some(_), Some(_)) => bail!("spec.minHealthy and spec.maxUnhealthy exclude each other"),
        (_, None, Some(most)) => {
            rounds_up = true;
            most
        }
        // What NodeHealthCheck filled in, until it began to ask for one of the two.
        (_, None, None) => {
            report.note(check, "it sets neither minHealthy nor maxUnhealthy, so minHealthy is taken as 51%");
            Limit::Percent(49)
        }
        // To round the healthy share up is to round the rest down.
        (_, Some(Limit::Percent(least)), None) => Limit::Percent(100 - least),
        (_, Some(Limit::Nodes(0)), None) => Limit::Percent(100),
        (_, Some(Limit::Nodes(least)), None) => Limit::Nodes(beyond(least, check, report)),
    };
    Ok(match limit {
        Limit::Nodes(0) | Limit::Percent(0) => None,
        Limit::Nodes(count) => Some(IntOrString::Int(count.min(MOST_NODES).cast_signed())),
        Limit::Percent(percent) => {
            if percent < 100 && rounds_up {
                report.note(
                    check,
                    format!("maxUnhealthy {percent}% now rounds down, so it may allow one node fewer"),
                );
            } else if percent < 100 {
                let smallest = 100_u8.div_ceil(percent);
                let note = format!(
                    "with fewer than {smallest} nodes it allows no remediation, but the policy allows one"
                );
                report.note(check, note);
            }
            Some(IntOrString::String(format!("{percent}%")))
        }
    })
}

/// How many nodes there are beyond the `least` that must be healthy.
fn beyond(least: u32, check: &Object, report: &mut Report) -> u32 {
    let observed = check.get("status").get("observedNodes").number().ok();
    let Some(nodes) = observed.and_then(|nodes| u32::try_from(nodes).ok()).filter(|nodes| *nodes > 0) else {
        let remark = format!(
            "minHealthy {least} is not carried over, as the number of nodes is unknown: budget.maxUnhealthy is 1; \
             set it to that number less {least}"
        );
        report.note(check, remark);
        return 1;
    };
    let remark = format!(
        "minHealthy {least} is counted against its {nodes} nodes: edit budget.maxUnhealthy if they change"
    );
    report.note(check, remark);
    nodes.saturating_sub(least)
}

fn read(field: &Field<'_>) -> Result<Option<Limit>> {
    let Some(field) = field.given() else { return Ok(None) };
    let limit = field.text()?.parse().map(Some);
    limit.map_err(|_| field.must_be("a number of nodes, or a percentage up to 100%"))
}
