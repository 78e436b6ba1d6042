//! A node's silences over time, as bars. Positions are percentages, so a chart fits any width.

use std::time::Duration;

use fencepost_proto::v1;
use jiff::Timestamp;

use super::format::span;

/// The spans that a chart can be cut to.
pub const WINDOWS: [(&str, Duration); 3] = [
    ("hour", Duration::from_secs(3_600)),
    ("day", Duration::from_secs(86_400)),
    ("week", Duration::from_secs(604_800)),
];
/// In seconds: the lengths at the foot and at the top of the logarithmic scale.
const SCALE: (f64, f64) = (0.5, 300.0);

pub struct Chart<'a> {
    pub node: &'a str,
    pub from: Timestamp,
    /// The latest first.
    pub bars: Vec<Bar<'a>>,
    /// Each profile's `downAfter`: its label, and how far it is from the top.
    pub lines: Vec<(String, f64)>,
}

pub struct Bar<'a> {
    pub silence: &'a v1::Silence,
    pub began_at: Timestamp,
    pub left: f64,
    pub width: f64,
    pub top: f64,
}

impl<'a> Chart<'a> {
    /// `None` if the node has had no silence in the window, or else in all of the history.
    pub fn of(
        node: &'a v1::NodeSilences,
        advice: &v1::Advice,
        window: Option<Duration>,
        now: Timestamp,
    ) -> Option<Self> {
        let since = advice.since.parse().unwrap_or(now);
        let from = window.and_then(|window| now.checked_sub(window).ok()).unwrap_or(since).max(since);
        let whole = now.duration_since(from).as_secs_f64().max(1.0);
        let bar = |silence: &'a v1::Silence| {
            let began_at: Timestamp = silence.began_at.parse().ok()?;
            let start = began_at.duration_since(from).as_secs_f64();
            let [left, right] =
                [start, start + silence.seconds].map(|at| (100.0 * at / whole).clamp(0.0, 100.0));
            let bar =
                Bar { silence, began_at, left, width: (right - left).max(0.1), top: top(silence.seconds) };
            (right > 0.0 || window.is_none() || silence.kind == "Ongoing").then_some(bar)
        };
        let mut bars: Vec<_> = node.silences.iter().filter_map(bar).collect();
        bars.sort_by_key(|bar| std::cmp::Reverse(bar.began_at));
        let line = |it: &v1::ProfileResult| {
            (format!("{} {}", it.profile, span(&it.down_after_seconds)), top(it.down_after_seconds))
        };
        // On ConfigMaps, Fast is the same as Balanced.
        let mut lines: Vec<_> = advice.profiles.iter().rev().map(line).collect();
        lines.dedup_by(|a, b| a.1 == b.1);
        (!bars.is_empty()).then_some(Self { node: &node.name, from, bars, lines })
    }
}

fn top(seconds: f64) -> f64 {
    let (foot, top) = SCALE;
    100.0 - 100.0 * (seconds.clamp(2.0 * foot, top) / foot).ln() / (top / foot).ln()
}
