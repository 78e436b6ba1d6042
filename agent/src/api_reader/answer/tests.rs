//! The replies that a real API server cannot be made to give at will.

use std::time::Duration;

use proptest::proptest;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;

const REJECTIONS: [(u16, &str); 3] = [(401, "Unauthorized"), (403, "Forbidden"), (404, NOT_A_STATUS)];
/// kube's reason for a refusal whose body is plain text.
const NOT_A_STATUS: &str = "Failed to parse error data";
const ONCE_CONFIRMED: [bool; 2] = [false, true];
const NEVER: [bool; 2] = [false, false];

fn refusal(code: u16, reason: &str) -> Reply {
    Reply::Refusal(Status::failure("", reason).with_code(code).boxed())
}

fn ready() -> Reply {
    Reply::Body("ok".into())
}

fn token(seconds_left: i64) -> String {
    format!("head.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": seconds_left}).to_string()))
}

fn read(lookup: &mut Lookup, reply: &Reply, readiness: &Reply, token: &str, at: Duration) -> bool {
    let now = Now { mono: Mono::from_boot(at), wall: Timestamp::UNIX_EPOCH };
    lookup.answer::<Value>(reply, readiness, token, now) == Read::Gone
}

/// Two reads, far enough apart for the second to confirm the first.
fn is_gone(mut lookup: Lookup, reply: &Reply, readiness: &Reply, token: &str) -> [bool; 2] {
    [Duration::ZERO, READ_EVERY].map(|at| read(&mut lookup, reply, readiness, token, at))
}

fn record_is_gone(reply: &Reply, readiness: &Reply, token: &str) -> [bool; 2] {
    is_gone(Lookup::custom("n1"), reply, readiness, token)
}

#[test]
fn a_rejection_counts_when_a_ready_server_repeats_it_of_an_unexpired_token() {
    for (code, reason) in REJECTIONS {
        let reply = refusal(code, reason);
        assert_eq!(record_is_gone(&reply, &ready(), &token(3_600)), ONCE_CONFIRMED, "{code}");
        for doubtful in [token(30), token(i64::MAX), "opaque".into(), String::new()] {
            assert_eq!(record_is_gone(&reply, &ready(), &doubtful), NEVER, "{code} {doubtful}");
        }
        let page = Reply::Body("<html>".into());
        for unready in [refusal(500, NOT_A_STATUS), refusal(403, "Forbidden"), page, Reply::None] {
            assert_eq!(record_is_gone(&reply, &unready, &token(3_600)), NEVER, "{code}");
        }
    }
}

#[test]
fn a_server_without_anonymous_access_can_reject_a_token_and_nothing_else() {
    let closed = refusal(401, "Unauthorized");
    let outcomes = REJECTIONS.map(|(code, why)| record_is_gone(&refusal(code, why), &closed, &token(3_600)));
    assert_eq!(outcomes, [ONCE_CONFIRMED, NEVER, NEVER]);
}

#[test]
fn an_error_or_a_proxys_page_ends_nothing() {
    let pages = [401, 403, 502].map(|code| refusal(code, NOT_A_STATUS));
    let errors = [refusal(500, "InternalError"), refusal(429, "TooManyRequests"), Reply::None];
    for reply in pages.iter().chain(&errors).chain([&Reply::Body("<html>".into())]) {
        assert_eq!(record_is_gone(reply, &ready(), &token(3_600)), NEVER);
    }
    let no_such_page = refusal(404, NOT_A_STATUS);
    assert_eq!(is_gone(Lookup::built_in("agent"), &no_such_page, &ready(), &token(3_600)), NEVER);
}

#[test]
fn only_an_unbroken_run_of_rejections_confirms() {
    let (forbidden, token) = (refusal(403, "Forbidden"), token(3_600));
    for interruption in [Reply::Body("{}".into()), Reply::None] {
        let mut lookup = Lookup::custom("n1");
        let replies =
            [(&forbidden, 0), (&forbidden, 0), (&interruption, 1), (&forbidden, 2), (&forbidden, 3)];
        let gone = replies.map(|(reply, n)| read(&mut lookup, reply, &ready(), &token, READ_EVERY * n));
        assert_eq!(gone, [false, false, false, false, true]);

        lookup.forget_rejections();
        assert!(!read(&mut lookup, &forbidden, &ready(), &token, READ_EVERY * 4));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_tokens_expiry_is_read_exactly_or_not_at_all(seconds: i64, shift in 0..64, cut in 0..40_usize) {
        let (seconds, whole) = (seconds >> shift, token(seconds >> shift));
        assert_eq!(expiry(&whole), Timestamp::from_second(seconds).ok());
        let start = whole.get(..cut).unwrap_or_default();
        assert!(expiry(start).is_none_or(|at| at.as_second() == seconds));
    }
}
