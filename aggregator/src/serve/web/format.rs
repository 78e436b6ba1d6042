//! Formatting functions that the templates call.

use std::time::Duration;

use fencepost_core::time::HumanDuration;
use jiff::Timestamp;

/// The class that gives a verdict, a vote, a phase or a breaker's state its colour and its symbol.
pub fn tone(word: impl ToString) -> &'static str {
    match word.to_string().as_str() {
        "Healthy" | "Reached" | "Closed" | "Replaced" => "good",
        "Down" | "Hung" | "Isolated" | "Unreachable" | "Open" | "Problem" | "Blocked" => "bad",
        "Unknown" | "Abstain" | "Stayed" | "Note" => "quiet",
        _ => "warn",
    }
}

/// Whatever is neither a near miss nor planned was a real failure.
pub fn tone_of_silence(kind: &str) -> &'static str {
    match kind {
        "NearMiss" => "warn",
        "Planned" | "Unknown" => "quiet",
        _ => "bad",
    }
}

/// For a part of a link.
pub fn encoded(text: impl ToString) -> String {
    form_urlencoded::byte_serialize(text.to_string().as_bytes()).collect()
}

pub fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

pub fn roughly(span: &Duration) -> HumanDuration {
    HumanDuration(if span.as_secs() < 60 { *span } else { Duration::from_secs(span.as_secs()) })
}

pub fn span(seconds: &f64) -> String {
    match Duration::try_from_secs_f64(*seconds).unwrap_or_default() {
        span if span.as_secs() >= 2 * 86_400 => format!("{}d", span.as_secs() / 86_400),
        span => roughly(&span).to_string(),
    }
}

pub fn date_and_time(time: &Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

pub fn yes_or_no(holds: bool) -> &'static str {
    if holds { "yes" } else { "no" }
}

/// Escaping keeps text from becoming markup. This keeps it from reordering the text around it.
pub fn replace_bidi_controls(html: &str) -> String {
    html.replace(|c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'), "\u{fffd}")
}
