//! A check's unhealthy conditions.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_proto::crd::{UnhealthyCondition, parse_duration};
use fencepost_proto::names;

use super::check::A_MONTH;
use super::field::{Field, LABEL_KEY};
use super::layout::{Api, Check, Setting};
use super::report::Report;

/// Those that Kubernetes sets, each with its status on a healthy node.
const BUILT_IN: [(&str, &str); 5] = [
    ("Ready", "True"),
    ("MemoryPressure", "False"),
    ("DiskPressure", "False"),
    ("PIDPressure", "False"),
    ("NetworkUnavailable", "False"),
];

pub fn of(check: &Check, report: &mut Report) -> Result<Vec<UnhealthyCondition>> {
    let list = check.get(Setting::Conditions);
    if check.api == Api::Medik8s && list.given().is_none() {
        return Ok(["False", "Unknown"]
            .map(|status| condition("Ready".into(), status, "300s".into()))
            .into());
    }
    ensure!(list.given().is_some() || check.api.is_cluster_api(), "{list} is missing");
    let mut conditions: Vec<UnhealthyCondition> = Vec::new();
    for item in list.items()? {
        let new = read(check, &item, report)?;
        match conditions.iter_mut().find(|old| (&old.type_, &old.status) == (&new.type_, &new.status)) {
            None => conditions.push(new),
            Some(old) => {
                let remark =
                    format!("it lists {}={} twice, and the longer delay counts", new.type_, new.status);
                report.note(check.object, remark);
                if delay_of(&new) > delay_of(old) {
                    *old = new;
                }
            }
        }
    }
    list.at_most(conditions.len(), 32)?;
    Ok(conditions)
}

pub fn delay_of(condition: &UnhealthyCondition) -> Option<Duration> {
    condition.duration.as_deref().and_then(parse_duration)
}

fn read(check: &Check, item: &Field<'_>, report: &mut Report) -> Result<UnhealthyCondition> {
    let (type_, field) = (item.get("type").matching(&LABEL_KEY)?, item.get("status"));
    ensure!(type_ != names::UNREACHABLE_CONDITION, "{item} names fencepost's own condition");
    let text = field.text()?;
    let known = ["True", "False", "Unknown"].into_iter().find(|known| known.eq_ignore_ascii_case(&text));
    let status = known.ok_or_else(|| field.must_be("True, False or Unknown"))?;
    // YAML takes `False` without quotes for a boolean, whose spelling is lost.
    if text != status && !field.is_boolean() {
        let remark = format!("{field} can never match in this letter case, and becomes {status}, which can");
        report.note(check.object, remark);
    }
    if let Some(remark) = doubt_about(&type_, status) {
        report.note(check.object, remark);
    }

    let (key, range) = (delay_key(check.api), Duration::ZERO..=A_MONTH);
    let delay = match check.api {
        Api::ClusterV1beta2 => report.bounded_seconds(check.object, &item.get(key), range)?,
        _ => report.bounded(check.object, &item.get(key), range)?,
    };
    report.note_others(check.object, item, &["type", "status", key])?;
    Ok(condition(type_, status, delay))
}

fn delay_key(api: Api) -> &'static str {
    match api {
        Api::Medik8s => "duration",
        Api::OpenShift | Api::ClusterV1beta1 => "timeout",
        Api::ClusterV1beta2 => "timeoutSeconds",
    }
}

/// A type is never corrected, since a program may set a condition of any name.
fn doubt_about(type_: &str, status: &str) -> Option<String> {
    match BUILT_IN.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(type_)) {
        None => Some(format!(
            "the condition {type_} can never match unless a program, such as node-problem-detector, sets it"
        )),
        Some((known, _)) if known != type_ => {
            Some(format!("the condition {type_} can never match: Kubernetes spells it {known}"))
        }
        Some((_, healthy)) => {
            (status == healthy).then(|| format!("{type_}={status} matches every healthy node"))
        }
    }
}

fn condition(type_: String, status: &str, duration: String) -> UnhealthyCondition {
    UnhealthyCondition { type_, status: status.to_owned(), duration: Some(duration) }
}
