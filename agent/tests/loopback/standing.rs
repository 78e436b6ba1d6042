//! Which of the API server's answers let the agent stop its watchdog.

use fencepost_agent::standing::{READ_EVERY, Reader};
use serde_json::json;
use tokio::time::sleep;

use crate::api::{Api, POD, READY, RECORD, record, terminating_pod};

/// Two reads, far enough apart for the second to confirm the first.
async fn is_over(reader: &mut Reader) -> [bool; 2] {
    let first = reader.is_over(1).await;
    sleep(READ_EVERY).await;
    [first, reader.is_over(1).await]
}

async fn is_over_after(arrange: impl FnOnce(&Api)) -> [bool; 2] {
    let api = Api::start().await;
    arrange(&api);
    is_over(&mut api.reader()).await
}

const AT_ONCE: [bool; 2] = [true, true];
const ONCE_CONFIRMED: [bool; 2] = [false, true];
const NEVER: [bool; 2] = [false, false];

#[tokio::test]
async fn what_the_proof_would_see_ends_a_generation_at_once() {
    let gone = |name| json!({"code": 404, "reason": "NotFound", "details": {"name": name}});
    for (path, code, body) in [
        (RECORD, 200, record(1, "Disarmed")),
        (RECORD, 200, record(2, "Offered")),
        (RECORD, 404, gone("n1")),
        (POD, 200, terminating_pod()),
        (POD, 200, json!({"metadata": {"uid": "namesake"}})),
        (POD, 404, gone("agent")),
    ] {
        assert_eq!(is_over_after(|api| api.set(path, code, &body)).await, AT_ONCE, "{body}");
    }
}

#[tokio::test]
async fn a_standing_record_an_error_or_nonsense_ends_nothing() {
    assert_eq!(is_over_after(|_| {}).await, NEVER);
    for (code, body) in [(200, "{}"), (200, "<html>"), (500, "etcd is away"), (403, "<html>"), (401, "")] {
        let both = |api: &Api| [POD, RECORD].into_iter().for_each(|path| api.set(path, code, body));
        assert_eq!(is_over_after(both).await, NEVER, "{code} {body}");
    }
}

#[tokio::test]
async fn a_rejection_counts_when_a_ready_server_repeats_it_of_an_unexpired_token() {
    for (code, reason) in [(401, "Unauthorized"), (403, "Forbidden"), (404, "NotFound")] {
        let rejected_and = async |spoil: fn(&Api)| {
            is_over_after(|api| {
                api.refuse(RECORD, code, reason);
                spoil(api);
            })
            .await
        };
        let outcomes = tokio::join!(
            rejected_and(|_| {}),
            rejected_and(|api| api.token_expires_in(30)),
            rejected_and(|api| api.set(READY, 500, "[-]etcd failed")),
            rejected_and(|api| api.refuse(READY, 403, "Forbidden")),
            rejected_and(|api| api.set(READY, 404, "a proxy's page")),
        );
        assert_eq!(outcomes, (ONCE_CONFIRMED, NEVER, NEVER, NEVER, NEVER), "{code}");
    }
}

#[tokio::test]
async fn a_server_without_anonymous_access_can_still_reject() {
    let all =
        |api: &Api| [POD, RECORD, READY].into_iter().for_each(|path| api.refuse(path, 401, "Unauthorized"));
    assert_eq!(is_over_after(all).await, ONCE_CONFIRMED);
}

#[tokio::test]
async fn a_success_between_two_rejections_undoes_the_first() {
    let api = Api::start().await;
    let mut reader = api.reader();
    api.refuse(RECORD, 403, "Forbidden");
    assert!(!reader.is_over(1).await);
    api.set(RECORD, 200, record(1, "Armed"));
    assert_eq!(is_over(&mut reader).await, NEVER);
    api.refuse(RECORD, 403, "Forbidden");
    assert_eq!(is_over(&mut reader).await, ONCE_CONFIRMED);
}
