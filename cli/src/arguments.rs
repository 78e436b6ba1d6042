//! Parsers for the values on the command line.

use std::time::Duration;

use fencepost_proto::crd::parse_duration;

const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// The name of a Kubernetes object. It becomes part of a URL, so nothing else may pass.
pub fn name(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid =
        text.len() <= 253 && text.starts_with(plain) && text.chars().all(|c| plain(c) || "-.".contains(c));
    valid.then(|| text.to_owned()).ok_or("a name has up to 253 lower-case letters, digits, dashes and dots")
}

pub fn reason(text: &str) -> Result<String, &'static str> {
    let fits = text.chars().count() <= 256 && !text.contains(char::is_control);
    fits.then(|| text.trim().to_owned()).ok_or("a reason is one line of up to 256 characters")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text)
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or("a duration is spelled like 90s, 30m or 1h30m, and is more than zero and at most a year")
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use proptest::test_runner::{Config, RngSeed};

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

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_name_that_passes_is_one_segment_of_a_path(text in r"[a-z0-9.-]{0,3}\PC?[a-z.]{0,2}") {
            let Ok(name) = name(&text) else { return Ok(()) };
            assert!(name.is_ascii() && !name.starts_with(['.', '-']) && !name.contains(['/', '\\', '?', '#', '%', ' ']));
        }

        #[test]
        fn a_duration_passes_up_to_a_year(hours in 0..20_000_u64, minutes in 1..60_u64) {
            let meant = Some(Duration::from_secs(3600 * hours + 60 * minutes)).filter(|_| hours < 366 * 24);
            assert_eq!(duration(&format!("{hours}h{minutes}m")).ok(), meant);
        }
    }
}
