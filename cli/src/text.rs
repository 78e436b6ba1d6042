//! Text for people. What comes from the cluster may come from a node, so none of it reaches a terminal as is.

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use anstyle::Style;
use comfy_table::presets::NOTHING;
use comfy_table::{ContentArrangement, Row, Table};
use fencepost_proto::core::time::HumanDuration;
use jiff::Timestamp;
use terminal_size::{Width, terminal_size_of};

use crate::colour;

/// The space between two columns.
const GAP: u16 = 3;
/// Any narrower, and wrapping makes things worse.
const NARROWEST: u16 = 50;

static WIDTH: OnceLock<u16> = OnceLock::new();

/// Makes long values wrap within their column, if standard output is a terminal. A pipe gets whole lines.
pub fn detect_terminal_width() {
    if let Some((Width(width @ NARROWEST..), _)) = terminal_size_of(std::io::stdout()) {
        WIDTH.get_or_init(|| width);
    }
}

/// One line, with nothing that moves the cursor or reorders the text.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let spaced = text.chars().map(|c| if c.is_whitespace() { ' ' } else { c });
    spaced.filter(|&c| !c.is_control() && !reorders(c)).collect()
}

/// One line that is safe to print: its only escape codes are the styles that this module adds.
pub struct Line(String);

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Self {
        Self(printable(text.as_ref()))
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn error(message: &str) -> Line {
    Line(format!("{} {}", styled(colour::ERROR, "error:"), printable(message)))
}

pub fn warning(message: &str) -> Line {
    Line(format!("{} {}", styled(colour::WARNING, "warning:"), printable(message)))
}

fn styled(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", printable(text))
}

/// Aligned columns, as kubectl prints them. A column with nothing in it is left out.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let used: Vec<_> = (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
    let cell = |text: &str| if text.is_empty() { "-".to_owned() } else { printable(text) };
    let header = used.iter().map(|&column| cell(header[column])).collect();
    let body = rows.iter().map(|row| used.iter().map(|&column| cell(&row[column])).collect());
    aligned(std::iter::once(header).chain(body).collect(), Some(colour::HEADER))
}

/// Labelled values, one to a line. One that is empty is left out.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let filled: Vec<_> = fields.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    let indent = widths(filled.iter().map(|(label, _)| [label])).first().map_or(0, |width| width + GAP);
    let mut rows = Vec::new();
    for (mut label, value) in filled {
        for line in wrapped(printable(value), indent) {
            // Later lines get a space as their label, because an empty cell is measured as one column wide.
            rows.push(vec![printable(std::mem::replace(&mut label, " ")), line]);
        }
    }
    aligned(rows, None)
}

fn wrapped(text: String, indent: u16) -> Vec<String> {
    let Some(width) = WIDTH.get() else { return vec![text] };
    let mut table = Table::new();
    table.load_style(NOTHING).set_content_arrangement(ContentArrangement::Dynamic).add_row([text]);
    table.set_width(width.saturating_sub(indent));
    table.column_iter_mut().for_each(|it| _ = it.set_padding((0, GAP)));
    table.lines().map(|line| line.trim_end().to_owned()).collect()
}

/// Each cell is measured before it is styled, because escape codes take no room on the screen.
fn aligned(rows: Vec<Vec<String>>, mut header_style: Option<Style>) -> String {
    let columns = widths(&rows);
    let lines = rows.iter().filter(|row| !row.is_empty()).map(|row| {
        let (style, mut line) = (header_style.take(), String::new());
        for ((cell, width), column) in row.iter().zip(widths([row])).zip(&columns) {
            line += &styled(style.unwrap_or_else(|| colour::of_state(cell)), cell);
            line += &" ".repeat(usize::from(column - width) + usize::from(GAP));
        }
        line.trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// The width on the screen of the widest cell in each column.
fn widths(rows: impl IntoIterator<Item = impl Into<Row>>) -> Vec<u16> {
    Table::new().add_rows(rows).column_max_content_widths()
}

pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// A span in its largest sensible unit: `250ms`, `2.5s`, `17m`, `5h`, `3d`.
pub fn age(span: Duration) -> String {
    match span.as_secs() {
        0..60 => HumanDuration(span).to_string(),
        seconds @ 60..7_200 => format!("{}m", seconds / 60),
        seconds @ 7_200..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// A span from the aggregator. One that is negative or not finite is shown as zero.
pub fn seconds(seconds: f64) -> String {
    HumanDuration(Duration::try_from_secs_f64(seconds).unwrap_or_default()).to_string()
}

/// Zero if the clocks disagree about the order.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// A time, and how far off it is.
pub fn when(time: Timestamp, now: Timestamp) -> String {
    if time > now {
        format!("{time:.0} (in {})", age(between(now, time)))
    } else {
        format!("{time:.0} ({} ago)", age(between(time, now)))
    }
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names = names.into_iter().map(String::as_str);
    let first = names.by_ref().take(5).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// With a capital and a full stop. The product's name keeps its small letter.
pub fn sentence(text: &str) -> String {
    let mut sentence = format!("{}.", text.trim_end_matches('.'));
    if let Some(first) = sentence.get_mut(..1).filter(|_| !text.starts_with("fencepost")) {
        first.make_ascii_uppercase();
    }
    sentence
}

/// As wide as `ConfirmRequested`.
const STEP_WIDTH: usize = 16;

/// One line of a timeline.
pub fn event(time: Timestamp, what: &str, message: &str) -> Line {
    step(&format!("{time:.3}"), what, STEP_WIDTH, message)
}

/// As [`event`], with the time already written, and `what` padded to `width`.
pub fn step(time: &str, what: &str, width: usize, message: &str) -> Line {
    let what = styled(colour::of_state(what), what) + &" ".repeat(width.saturating_sub(what.chars().count()));
    Line(format!("{}  {what}  {}", printable(time), printable(message)).trim_end().to_owned())
}

/// The text as a pipe gets it.
#[cfg(test)]
pub fn plain(text: impl fmt::Display) -> String {
    anstream::adapter::strip_str(&text.to_string()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_a_node_cannot_drive_the_terminal_or_forge_a_row() {
        let hostile = "ok\n\u{1b}[2Jn2\u{9b}\u{202e}\u{7}";
        assert_eq!(table(["REASON"], [[hostile.to_owned()]]), "\x1b[1mREASON\x1b[0m\nok [2Jn2");
        assert_eq!(fields([("Reason", hostile)]), "Reason   ok [2Jn2");
        assert_eq!(step(hostile, hostile, 0, hostile).0, ["ok [2Jn2"; 3].join("  "));
        assert_eq!(error(hostile).0, "\x1b[31merror:\x1b[0m ok [2Jn2");
        assert_eq!(Line::from(hostile).0, "ok [2Jn2");
    }

    #[test]
    fn a_state_is_coloured_as_a_cell_and_the_columns_stay_aligned() {
        let rows = [("Down", "it is Down"), ("節点節", "x")];
        assert_eq!(fields(rows), "\x1b[31mDown\x1b[0m     it is Down\n節点節   x");
    }

    #[test]
    fn an_empty_cell_is_a_dash_and_an_empty_column_is_gone() {
        let rows = [["n1", "", "a"], ["node2", "", ""]].map(|row| row.map(String::from));
        assert_eq!(plain(table(["NAME", "ZONE", "POLICY"], rows)), "NAME    POLICY\nn1      a\nnode2   -");
        assert_eq!(table(["NAME"], []), "");
    }

    #[test]
    fn an_age_takes_one_unit() {
        let ages = [250, 2_540, 150_000, 7_200_000, 300_000_000].map(|ms| age(Duration::from_millis(ms)));
        assert_eq!(ages, ["250ms", "2.5s", "2m", "2h", "3d"]);
    }
}
