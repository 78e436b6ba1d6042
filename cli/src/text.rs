//! Text for people. What comes from the cluster may come from a node, so none of it reaches a terminal as is.

use std::sync::OnceLock;
use std::time::Duration;

use comfy_table::presets::NOTHING;
use comfy_table::{ColumnConstraint, ContentArrangement, Table};
use fencepost_proto::core::time::HumanDuration;
use jiff::Timestamp;
use terminal_size::{Width, terminal_size_of};

/// Any narrower, and wrapping makes things worse.
const NARROWEST: u16 = 50;

static WIDTH: OnceLock<u16> = OnceLock::new();

/// Has long values wrap under themselves, if standard output is a terminal. A pipe gets whole lines.
pub fn fit_the_terminal() {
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

/// Aligned columns, as kubectl prints them. A column with nothing in it is left out.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let used: Vec<_> = (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
    let body = rows.iter().map(|row| used.iter().map(|&column| row[column].as_str()).collect());
    aligned(std::iter::once(used.iter().map(|&column| header[column]).collect()).chain(body)).trim_fmt()
}

/// Labelled values, one to a line. One that is empty is left out.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let filled = fields.into_iter().filter(|(_, value)| !value.is_empty());
    let mut table = aligned(filled.map(|(label, value)| vec![label, value]));
    if let Some(&width) = WIDTH.get() {
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        table.set_constraints([ColumnConstraint::ContentWidth]);
    }
    table.trim_fmt()
}

fn aligned<'a>(rows: impl Iterator<Item = Vec<&'a str>>) -> Table {
    let mut table = Table::new();
    table.load_style(NOTHING);
    for row in rows.filter(|row| !row.is_empty()) {
        table.add_row(
            row.into_iter().map(|cell| if cell.is_empty() { "-".to_owned() } else { printable(cell) }),
        );
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table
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

/// A span that came over the wire, and may be senseless.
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

/// One line of a timeline.
pub fn event(time: Timestamp, what: &str, message: &str) -> String {
    printable(format!("{time:.3}  {what:<12}  {message}").trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_a_node_cannot_drive_the_terminal_or_forge_a_row() {
        let hostile = "ok\n\u{1b}[2Jn2\u{9b}\u{202e}\u{7}";
        assert_eq!(table(["REASON"], [[hostile.to_owned()]]), "REASON\nok [2Jn2");
        assert_eq!(fields([("Reason", hostile)]), "Reason   ok [2Jn2");
    }

    #[test]
    fn an_empty_cell_is_a_dash_and_an_empty_column_is_gone() {
        let rows = [["n1", "", "a"], ["node2", "", ""]].map(|row| row.map(String::from));
        assert_eq!(table(["NAME", "ZONE", "POLICY"], rows), "NAME    POLICY\nn1      a\nnode2   -");
        assert_eq!(table(["NAME"], []), "");
    }

    #[test]
    fn an_age_takes_one_unit() {
        let ages = [250, 2_540, 150_000, 7_200_000, 300_000_000].map(|ms| age(Duration::from_millis(ms)));
        assert_eq!(ages, ["250ms", "2.5s", "2m", "2h", "3d"]);
    }
}
