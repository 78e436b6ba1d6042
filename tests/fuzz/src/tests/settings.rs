//! The parsers of `core` and `proto` that read fields, annotations and names.

use std::time::Duration;

use fencepost_core::identity::same_machine;
use fencepost_core::policy::{Limit, Pause};
use fencepost_proto::crd::parse_duration;
use fencepost_proto::names::{configmap, next_incident};
use jiff::Timestamp;
use proptest::prelude::*;

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_duration_is_the_sum_of_its_parts(hours: u16, minutes: u16, seconds: u16, millis: u16) {
        let text = format!("{hours}h{minutes}m{seconds}s{millis}ms");
        let [hours, minutes, seconds, millis] = [hours, minutes, seconds, millis].map(u64::from);
        let sum = Duration::from_millis(((hours * 60 + minutes) * 60 + seconds) * 1000 + millis);
        prop_assert_eq!(parse_duration(&text), Some(sum));
        prop_assert_eq!(parse_duration(&format!("-{text}")), None);
    }

    #[test]
    fn a_duration_too_large_or_in_another_unit_is_refused(text in r"[1-9][0-9]{20,400}[hms]|[1-9]{1,3}(\.5)?[dwyéH ]?") {
        prop_assert_eq!(parse_duration(&text), None);
    }

    #[test]
    fn only_zero_allows_no_node_and_a_percentage_never_more_than_all(
        text in r"[-+ ]?[0-9]{0,3}([0-9]{9}|\PC)?%{0,2}",
        nodes in 1..5_000_usize,
    ) {
        let Ok(limit) = text.parse::<Limit>() else { return Ok(()) };
        let number: usize = text.trim_end_matches('%').parse().unwrap();
        let meant = if text.ends_with('%') { (nodes * number / 100).min(nodes) } else { number };
        prop_assert_eq!(limit.of(nodes), meant.max(number.min(1)));
    }

    #[test]
    fn only_false_or_a_time_that_has_passed_lifts_a_pause(text in r"\PC{0,8}|(?i:false)", end in 0..4_000_000_000_i64) {
        let [end, now] = [end, 2_000_000_000].map(|second| Timestamp::from_second(second).unwrap());
        prop_assert_eq!(Pause::from_annotation(Some(&text)).holds(now), text.trim() != "false");
        prop_assert_eq!(Pause::from_annotation(Some(&format!(" {end}\n"))).holds(now), now < end);
    }

    #[test]
    fn a_uuid_names_one_machine_however_it_is_spelled(uuid: u128, other: u128, junk in r"\PC{0,31}") {
        let plain = format!("{uuid:032x}");
        let dashed = format!(" {}-{}\n", &plain[..8], &plain[8..]).to_uppercase();
        let same = |text: &str| same_machine(Some(&plain), Some(text));
        prop_assert_eq!([&dashed, &format!("{other:032x}"), &junk].map(|text| same(text)), [Some(true), Some(false), None]);
    }

    #[test]
    fn any_nodes_name_gives_object_names_that_fit_and_count_up(node in "[a-z]([.-]?[a-z0-9]){0,126}[a-z]{0,60}", junk in r"\PC{0,9}") {
        let first = next_incident(&node, &"uid".into(), []);
        let second = next_incident(&node, &"uid".into(), [first.as_str(), &format!("{first}x{junk}")]);
        prop_assert_eq!(second.strip_suffix("-2"), first.strip_suffix("-1"));
        for name in [second, configmap::assignment(&node), configmap::report(&node)] {
            prop_assert!(name.len() <= 253 && !name.contains(".-"), "{name}");
        }
    }
}
