//! The styles of text. `anstream` removes them unless the output is a terminal that wants colour.

use anstyle::{AnsiColor, Style};

pub const HEADER: Style = Style::new().bold();
pub const ERROR: Style = AnsiColor::Red.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();

/// For a verdict, a vote, a phase or a severity. Any other text is plain.
pub fn of_state(state: &str) -> Style {
    match state {
        "Healthy" | "Reached" | "Armed" | "Recovered" | "Replaced" | "ok" => AnsiColor::Green.on_default(),
        "Suspect" | "Unknown" | "AgentDown" | "Abstain" | "Blocked" | "CoolingDown" | "Warning"
        | "Competes" => WARNING,
        "Down" | "Hung" | "Isolated" | "Unreachable" | "Open" | "Problem" | "Pending" => ERROR,
        "Fenced" | "Released" | "Next" | "Note" => AnsiColor::Cyan.on_default(),
        _ => Style::new(),
    }
}
