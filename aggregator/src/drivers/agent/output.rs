//! Reading what a fence agent printed, some of which its device wrote.

use fencepost_core::device::PowerState;

use crate::drivers::fault::{one_line, redact};

/// How much of an agent's output a fault shows, in bytes.
const TAIL: usize = 200;

/// Neither the code nor the text is enough alone: a usage error can exit 2, and an agent that did nothing exits 0.
pub fn power_state(exit_code: Option<i32>, stdout: &str) -> Option<PowerState> {
    let states: Vec<_> = stdout.lines().filter_map(|line| line.strip_prefix("Status:")).collect();
    let all_are = |wanted| !states.is_empty() && states.iter().all(|state| state.trim() == wanted);
    match exit_code {
        Some(0) if all_are("ON") => Some(PowerState::On),
        Some(2) if all_are("OFF") => Some(PowerState::Off),
        _ => None,
    }
}

/// The end of `output`, on one line and without `secrets`.
pub fn redacted_tail<'a>(output: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let text = redact(output, secrets);
    let text = one_line(&text.lines().filter_map(without_log_noise).collect::<Vec<_>>().join(" "));
    let tail = &text[text.ceil_char_boundary(text.len().saturating_sub(TAIL))..];
    (if tail.is_empty() { "no output" } else { tail }).to_owned()
}

/// Agents log `<date> <time> <LEVEL>: <text>`. The time is cut off, or every check would rewrite the device's status.
fn without_log_noise(line: &str) -> Option<&str> {
    let logged =
        [" ERROR: ", " WARNING: ", " INFO: ", " DEBUG: "].iter().find_map(|level| line.split_once(level));
    let text = logged.map_or(line, |(_, text)| text);
    (!text.starts_with("Please use '-h'")).then_some(text)
}
