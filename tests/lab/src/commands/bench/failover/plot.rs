//! One bar for each case, divided by what it waited for.

use super::row::Row;
use super::stopwatch::Step;

/// Each ends with its step.
const PARTS: [(Step, &str, &str); 5] = [
    (Step::Verdict, "detect", "#0072b2"),
    (Step::Proof, "fence", "#56b4e9"),
    (Step::Deleted, "release", "#009e73"),
    (Step::InUse, "move the volume", "#e69f00"),
    (Step::FirstWrite, "start the writer", "#999999"),
];
/// A longer bar is cut short.
const SECONDS: f64 = 16.0;
const PIXELS_A_SECOND: f64 = 30.0;
const LEFT: f64 = 360.0;
const LINE: f64 = 26.0;
const WIDTH: f64 = 940.0;

pub fn svg(rows: &[Row]) -> String {
    let x = |seconds: f64| LEFT + seconds.min(SECONDS) * PIXELS_A_SECOND;
    let text = |x: f64, y: f64, anchor: &str, words: &str| {
        format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{words}</text>"#)
    };
    let bar = |x: f64, y: f64, width: f64, colour: &str| {
        format!(r#"<rect x="{x:.1}" y="{:.0}" width="{width:.1}" height="16" fill="{colour}"/>"#, y - 12.0)
    };

    let mut shapes =
        vec![text(LEFT, LINE, "start", "Median seconds from the fault to the first write on another node")];
    let mut y = LINE;
    for row in rows {
        y += LINE;
        shapes.push(text(LEFT - 8.0, y, "end", &row.case.to_string()));
        let mut from = LEFT;
        for (step, _, colour) in PARTS {
            let to = row.steps_s.get(&step).map_or(from, |at| x(*at).max(from));
            shapes.extend((to > from).then(|| bar(from, y, to - from, colour)));
            from = to;
        }
        let cut = if row.median_s > SECONDS { "… " } else { "" };
        shapes.push(text(from + 6.0, y, "start", &format!("{cut}{:.1}", row.median_s)));
    }
    y += 1.5 * LINE;
    let mut left = LEFT;
    for (_, words, colour) in PARTS {
        shapes.extend([bar(left, y, 16.0, colour), text(left + 22.0, y, "start", words)]);
        left += 44.0 + 7.0 * words.len() as f64;
    }
    let size = format!(r#"width="{WIDTH}" height="{:.0}""#, y + LINE);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect {size} fill=\"white\"/>\n{}\n</svg>\n",
        shapes.join("\n")
    )
}
