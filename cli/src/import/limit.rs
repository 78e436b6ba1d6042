//! A check's limit on unhealthy nodes, as `budget.maxUnhealthy`.

use anyhow::{Result, bail};
use fencepost_proto::core::policy::Limit;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::field::Field;
use super::layout::{Api, Check, Setting};
use super::object::Object;
use super::report::Report;

const MOST_NODES: u32 = 999_999;

/// `None` if the check allows no remediation at all.
pub fn max_unhealthy(check: &Check, report: &mut Report) -> Result<Option<IntOrString>> {
    let [least, most, range] =
        [Setting::MinHealthy, Setting::MaxUnhealthy, Setting::UnhealthyRange].map(|it| check.get(it));
    let (api, check) = (check.api, check.object);
    let most = if range.given().is_some() {
        if most.given().is_some() {
            report.note(check, format!("{most} is not carried over: {range} overrides it"));
        }
        Some(Limit::Nodes(top_of(&range, check, report)?))
    } else if most.number().is_ok_and(|number| number < 0) {
        // OpenShift takes a negative number for none.
        return Ok(None);
    } else {
        read(&most)?
    };
    let mut rounds_up = false;
    let limit = match (api, read(&least)?, most) {
        (Api::OpenShift | Api::ClusterV1beta1 | Api::ClusterV1beta2, _, most) => {
            most.unwrap_or(Limit::Percent(100))
        }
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

/// Of Cluster API's `[3-5]`.
fn top_of(range: &Field<'_>, check: &Object, report: &mut Report) -> Result<u32> {
    let text = range.text()?;
    let ends = || {
        let (least, most) = text.strip_prefix('[')?.strip_suffix(']')?.split_once('-')?;
        Some((least.parse::<u32>().ok()?, most.parse().ok()?)).filter(|(least, most)| least <= most)
    };
    let (least, most) = ends().ok_or_else(|| range.must_be(r#"a range such as "[1-5]""#))?;
    if least > 1 {
        report.note(
            check,
            format!("it acts only from {least} unhealthy Machines on, but the policy acts on the first"),
        );
    }
    Ok(most)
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
