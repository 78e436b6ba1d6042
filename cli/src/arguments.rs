//! Parsers for the values on the command line.

use std::time::Duration;

use fencepost_proto::crd::parse_duration;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// The name of a Kubernetes object. It becomes part of a URL, so nothing else may pass.
pub fn name(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid =
        text.len() <= 253 && text.starts_with(plain) && text.chars().all(|c| plain(c) || "-.".contains(c));
    valid.then(|| text.to_owned()).ok_or("a name has up to 253 lower-case letters, digits, dashes and dots")
}

pub fn node(text: &str) -> Result<String, String> {
    name_of(text, &["node", "nodes", "no"])
}

pub fn policy(text: &str) -> Result<String, String> {
    name_of(text, &["nodepolicy", "nodepolicies"])
}

pub fn incident(text: &str) -> Result<String, String> {
    name_of(text, &["nodeincident", "nodeincidents"])
}

/// A name, which may have its kind before it, as `kubectl get -o name` prints it.
fn name_of(text: &str, kinds: &[&str]) -> Result<String, String> {
    let Some((kind, rest)) = text.split_once('/') else { return Ok(name(text)?) };
    if !kinds.contains(&kind.to_lowercase().trim_end_matches(".fencepost.dev")) {
        return Err(format!("expected NAME or {}/NAME", kinds[0]));
    }
    Ok(name(rest)?)
}

/// The API server checks the rest. An empty one would match everything, as when a script's variable is unset.
pub fn selector(text: &str) -> Result<String, &'static str> {
    (!text.trim().is_empty())
        .then(|| text.to_owned())
        .ok_or("a selector is spelled like rack=r7, and is not empty")
}

pub fn reason(text: &str) -> Result<String, &'static str> {
    let fits = text.chars().count() <= 256 && !text.contains(char::is_control);
    fits.then(|| text.trim().to_owned()).ok_or("a reason is one line of up to 256 characters")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    with_days(text)
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or("a duration is spelled like 90s, 30m, 1h30m or 2d, and is more than zero and at most a year")
}

/// Kubernetes' durations end at hours. A day is 24 of them.
fn with_days(text: &str) -> Option<Duration> {
    let Some((days, rest)) = text.split_once('d') else { return parse_duration(text) };
    let is_number = days.chars().all(|c| c.is_ascii_digit() || c == '.');
    let days = parse_duration(&format!("{days}h")).filter(|_| is_number)?.checked_mul(24)?;
    if rest.is_empty() { Some(days) } else { days.checked_add(parse_duration(rest)?) }
}

/// A moment in the past: a duration before now, a day in UTC, or a time with its zone.
pub fn since(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(duration(text).ok()?).ok();
    // A date is also read from a time that lacks its zone, and the time would then be dropped.
    let date = text.parse::<Date>().ok().filter(|date| date.to_string() == text);
    let day = || Some(date?.to_zoned(TimeZone::UTC).ok()?.timestamp());
    (text.parse().ok().or_else(day).or_else(ago))
        .ok_or("expected a duration such as 12h or 7d, a day such as 2030-01-31, or a time such as 2030-01-31T08:00:00Z")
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
        assert_eq!(["1d", "1d12h", "1.5d"].map(duration), ["24h", "36h", "36h"].map(duration));
        let days = ["d", "0d", "-1d", "1d-1h", "1h1d", "1d1", "1d1d", "367d"];
        for bad in ["", "0", "0s", "-5m", "5", "soon", "9999999999999999999999h", "9000h"].iter().chain(&days)
        {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_name_may_come_with_its_own_kind_only() {
        assert!(["n2", "node/n2", "nodes/n2", "no/n2", "Node/n2"].iter().all(|it| node(it).unwrap() == "n2"));
        assert_eq!(policy("nodepolicy.fencepost.dev/db").unwrap(), "db");
        assert!(
            ["pod/n2", "node/", "/n2", "node/n2/status", "nodepolicy/db"].iter().all(|it| node(it).is_err())
        );
    }

    #[test]
    fn since_takes_a_duration_a_day_or_a_time_with_its_zone() {
        assert_eq!(since("2030-01-31"), since("2030-01-31T01:00:00+01:00"));
        assert!(since("2d").unwrap() < since("47h").unwrap() && since("2030-01-31").is_ok());
        assert!(["", "yesterday", "2030-01-31T08:00", "2030-02-31"].iter().all(|it| since(it).is_err()));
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
