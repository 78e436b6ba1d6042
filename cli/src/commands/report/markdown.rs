//! A post-mortem as Markdown. Every value passes through [`escaped`], and none begins a line.

use jiff::Timestamp;

use super::post_mortem::{Action, Downtime, PostMortem, Until, date, span};
use super::stages::{Stage, Wait};
use crate::text;

/// An incident keeps no more entries.
const FULL_TIMELINE: usize = 64;

pub fn render(report: &PostMortem<'_>) -> String {
    let section = |title: &str, parts: &[String]| {
        let body = text::paragraphs(parts.iter().cloned());
        format!("## {title}\n\n{}", if body.is_empty() { "Nothing is recorded." } else { &body })
    };
    text::paragraphs([
        format!("# Incident {}", escaped(&report.incident)),
        escaped(&report.summary),
        facts(report),
        section("Workloads", &workloads(report)),
        section("Where the time went", &time_spent(report)),
        section("Who did what, and why", &[actions(&report.actions)]),
        section("Evidence", &evidence(report)),
        section("Timeline", &timeline(report)),
    ])
}

fn facts(report: &PostMortem<'_>) -> String {
    let time = |time: Option<Timestamp>| time.map(date).unwrap_or_default();
    let proof = report.proof.map(|proof| match proof.devices() {
        [] => format!("{:?}", proof.method()),
        devices => format!("{:?}, by the FenceDevice {}", proof.method(), devices.join(" and ")),
    });
    let facts = [
        ("Node", report.node.to_owned()),
        ("Policy", format!("{}, in {:?} mode", report.policy.unwrap_or("the defaults"), report.mode)),
        ("Began", time(report.began_at)),
        ("Node back", time(report.node_back_at)),
        ("Closed", time(report.closed_at)),
        ("Phase", report.phase.to_string()),
        ("Proof", proof.unwrap_or_default()),
        ("Outcome", report.outcome.map(|outcome| format!("{outcome:?}")).unwrap_or_default()),
        ("Report written", date(report.written_at)),
    ];
    let filled = facts.into_iter().filter(|(_, value)| !value.is_empty());
    filled.map(|(label, value)| format!("- **{label}:** {}", escaped(&value))).collect::<Vec<_>>().join("\n")
}

fn workloads(report: &PostMortem<'_>) -> [String; 2] {
    let row = |Downtime { workload, downtime_seconds, downtime_until }: &Downtime<'_>| {
        let downtime = match (downtime_seconds.map(span), downtime_until) {
            (Some(span), Until::Replaced) => span,
            (Some(span), Until::NodeBack) => format!("{span}, until the node was back"),
            (Some(span), Until::Now) => format!("{span} so far"),
            (None, _) | (_, Until::Unknown) => "unknown".to_owned(),
        };
        let replacement = (!workload.replacement.is_empty()).then(|| format!(" by {}", workload.replacement));
        let detail = (!workload.message.is_empty()).then(|| format!(": {}", workload.message));
        [
            format!("{}/{}", workload.namespace, workload.name),
            workload.owner.clone(),
            workload.volumes.join(", "),
            downtime,
            format!("{:?}{}{}", workload.state, replacement.unwrap_or_default(), detail.unwrap_or_default()),
        ]
    };
    let omitted = match report.workloads_omitted {
        0 => String::new(),
        more => format!("The record has no room for {more} more."),
    };
    [
        table(["Pod", "Owner", "Volumes", "Down for", "What became of it"], report.workloads.iter().map(row)),
        omitted,
    ]
}

fn time_spent(report: &PostMortem<'_>) -> [String; 2] {
    let total: f64 = report.stages.iter().map(|stage| stage.seconds).sum();
    let unfinished = if report.closed_at.is_some() { " (never reached)" } else { " (not reached yet)" };
    let stage = |it: &Stage| {
        let share = if total > 0.0 { format!("{:.0}%", 100.0 * it.seconds / total) } else { String::new() };
        let description = format!("{}{}", it.description, if it.completed { "" } else { unfinished });
        [it.stage.to_owned(), span(it.seconds), share, description]
    };
    let wait = |it: &Wait| [clock(it.from), span(it.seconds), it.message.clone()];
    [
        table(["Stage", "Took", "Share", "What it is"], report.stages.iter().map(stage)),
        table(["Blocked at", "For", "Because"], report.waits.iter().map(wait)),
    ]
}

fn actions(actions: &[Action]) -> String {
    let row = |it: &Action| {
        let or = |text: &str, nothing: &str| if text.is_empty() { nothing } else { text }.to_owned();
        [
            clock(it.time),
            or(&it.user, "an unknown user"),
            it.action.clone(),
            or(&it.reason, "no reason was given"),
        ]
    };
    table(["Time (UTC)", "Who", "What", "Why, or how"], actions.iter().map(row))
}

fn evidence(report: &PostMortem<'_>) -> Vec<String> {
    let Some(evidence) = report.evidence else { return Vec::new() };
    let votes =
        evidence.votes.iter().map(|it| [&it.observer, &it.zone, &it.vote, &it.detail].map(String::clone));
    vec![
        format!("The verdict was **{}**: {}.", evidence.verdict, escaped(&evidence.reason)),
        table(["Observer", "Zone", "Vote", "Detail"], votes),
    ]
}

fn timeline(report: &PostMortem<'_>) -> [String; 2] {
    let entries = report.timeline.iter();
    let rows = entries.map(|it| [clock(it.time), report.after(it.time), it.step.clone(), it.message.clone()]);
    let is_full = report.timeline.len() >= FULL_TIMELINE;
    let note = if is_full { "The timeline is full, so steps from its middle may be missing." } else { "" };
    [table(["Time (UTC)", "After", "Step", "What happened"], rows), note.to_owned()]
}

fn clock(time: Timestamp) -> String {
    time.strftime("%F %T").to_string()
}

/// Empty if there are no rows.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: String =
        rows.map(|row| format!("\n| {} |", row.map(|cell| escaped(&cell)).join(" | "))).collect();
    if rows.is_empty() { rows } else { format!("| {} |\n{}|{rows}", header.join(" | "), "|---".repeat(N)) }
}

/// One line that cannot open markup, end a table's cell, or turn into a link.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for character in text::printable(text).chars() {
        if r"\`*_[]<>|&~#$@".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped.replace("://", r"\://").replace("www.", r"www\.")
}
