//! Colour, added to finished text, so that it can change neither a table's alignment nor what a pipe reads.

use std::env;
use std::io::IsTerminal;

use clap::builder::styling::{AnsiColor, Style};

/// Cells are at least this far apart, and words within one are not.
const GAP: &str = "  ";

pub fn suits(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Makes headers bold, and colours each cell that is a state.
pub fn paint(text: &str) -> String {
    text.split('\n').map(paint_line).collect::<Vec<_>>().join("\n")
}

fn paint_line(line: &str) -> String {
    if line.contains(GAP) && line.chars().all(|c| c.is_ascii_uppercase() || c == ' ') {
        return styled(line, Some(Style::new().bold()));
    }
    match line.split_once(' ') {
        Some((lead @ ("error:" | "warning:"), rest)) => format!("{} {rest}", styled(lead, style_of(lead))),
        _ => line.split(GAP).map(|cell| styled(cell, style_of(cell.trim()))).collect::<Vec<_>>().join(GAP),
    }
}

fn styled(text: &str, style: Option<Style>) -> String {
    style.map_or_else(|| text.to_owned(), |style| format!("{style}{text}{style:#}"))
}

fn style_of(word: &str) -> Option<Style> {
    let colour = match word {
        "Healthy" | "Reached" | "Armed" | "Recovered" | "ok" => AnsiColor::Green,
        "Suspect" | "Unknown" | "AgentDown" | "Abstain" | "Blocked" | "CoolingDown" | "Warning"
        | "warning:" => AnsiColor::Yellow,
        "Down" | "Hung" | "Isolated" | "Unreachable" | "Open" | "Problem" | "error:" => AnsiColor::Red,
        "Fenced" | "Released" | "Next" | "Note" => AnsiColor::Cyan,
        _ => return None,
    };
    Some(colour.on_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_is_coloured_as_a_cell_and_not_in_a_sentence() {
        let painted = paint("NAME    VERDICT\nn1      Down\nit is Down now\nerror: no");
        let expected = "\x1b[1mNAME    VERDICT\x1b[0m\nn1      \x1b[31mDown\x1b[0m\nit is Down now\n\x1b[31merror:\x1b[0m no";
        assert_eq!(painted, expected);
    }
}
