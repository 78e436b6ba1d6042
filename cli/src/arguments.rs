//! Parsers for the values on the command line.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// The name of a Kubernetes object. It becomes part of a URL, so nothing else may pass.
pub fn name(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid =
        text.len() <= 253 && text.starts_with(plain) && text.chars().all(|c| plain(c) || "-.".contains(c));
    valid.then(|| text.to_owned()).ok_or("a name has up to 253 lower-case letters, digits, dashes and dots")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative());
    parsed
        .map(Duration::from)
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or("a duration is spelled like 90s, 30m or 1h30m, and is more than zero and at most a year")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_reach_another_path() {
        assert!(name("ip-10-0-0-1.ec2.internal").is_ok());
        for bad in ["", "..", "n1/status", "n1?watch=1", "N1", &"n".repeat(254)] {
            assert!(name(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_duration_is_positive_bounded_and_has_a_unit() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        for bad in ["", "0", "0s", "-5m", "5", "2d", "soon", "9999999999999999999999h", "9000h"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}
