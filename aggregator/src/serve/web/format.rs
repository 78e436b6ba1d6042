//! Formatting functions that the templates call.

use std::time::Duration;

use fencepost_core::time::HumanDuration;

/// The class that gives a verdict, a vote, a phase or a breaker's state its colour and its symbol.
pub fn tone(word: impl ToString) -> &'static str {
    match word.to_string().as_str() {
        "Healthy" | "Reached" | "Closed" | "Replaced" => "good",
        "Down" | "Hung" | "Isolated" | "Unreachable" | "Open" | "Problem" => "bad",
        "Unknown" | "Abstain" | "Stayed" | "Note" => "quiet",
        _ => "warn",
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

/// Escaping keeps text from becoming markup. This keeps it from reordering the text around it.
pub fn replace_bidi_controls(html: &str) -> String {
    html.replace(|c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'), "\u{fffd}")
}
