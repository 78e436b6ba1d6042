//! The answers that a real Patroni cannot be made to give on demand.

use axum::Router;
use axum::http::header::LOCATION;
use axum::routing::post;
use fencepost_core::workloads::patroni::Role;
use serde_json::Value;
use tokio::net::TcpListener;

use super::*;

fn read(cluster: Value) -> Option<Topology> {
    schema::topology(cluster.to_string().as_bytes())
}

#[test]
fn tags_and_lags_are_read_as_patroni_means_them() {
    let member = |mut fields: Value| {
        (fields["name"], fields["role"]) = ("b".into(), "quorum_standby".into());
        read(json!({"members": [fields]})).unwrap().members.remove(0)
    };
    let priority = |tags| member(json!({"tags": tags})).priority;
    assert_eq!(member(json!({})).role, Role::Synchronous);
    assert_eq!([json!({}), json!("odd"), json!({"nofailover": false})].map(priority), [1; 3]);
    assert_eq!([json!(true), json!("false"), json!(1)].map(|it| priority(json!({"nofailover": it}))), [0; 3]);
    assert_eq!(
        [json!(0), json!("-1"), json!(5)].map(|it| priority(json!({"failover_priority": it}))),
        [0, -1, 5]
    );
    let lags = [json!({"lag": 7}), json!({"lag": 0, "replay_lag": 9}), json!({"lag": "unknown"}), json!({})];
    assert_eq!(lags.map(|it| member(it).lag), [Some(7), Some(9), None, None]);
    assert_eq!(schema::max_lag(br#"{"maximum_lag_on_failover": 33554432}"#), Some(32 << 20));
}

#[test]
fn json_of_another_shape_is_no_topology() {
    let too_many = vec![json!({"name": "a", "role": "replica"}); 257];
    for members in [json!(null), json!({}), json!([1]), json!([{"name": "a"}]), json!(too_many)] {
        assert_eq!(read(json!({"members": members})), None);
    }
    assert_eq!(read(json!([])), None);
}

#[tokio::test]
async fn an_answer_is_a_refusal_only_if_it_says_that_nothing_happened() {
    let login = Login(Credentials { username: "patroni".into(), password: "hunter2 ".into() });
    for (status, text, setback) in [
        (412, "leader name does not match", Setback::Refused),
        (401, "not authenticated: hunter2 ", Setback::Refused),
        (307, "", Setback::Refused),
        (503, "Switchover failed", Setback::Refused),
        (
            503,
            "Switchover status unknown after 20 seconds; operation may still be in progress",
            Setback::Unknown,
        ),
        (202, "Switchover scheduled", Setback::Unknown),
        (500, "", Setback::Unknown),
    ] {
        let status = StatusCode::from_u16(status).unwrap();
        let server = Router::new()
            .route("/switchover", post(move || async move { (status, [(LOCATION, "/elsewhere")], text) }))
            .route("/elsewhere", post(|| async { "a redirect was followed" }));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let patroni =
            Patroni::new("http", listener.local_addr().unwrap(), tls::trust_nobody().unwrap()).unwrap();
        tokio::spawn(axum::serve(listener, server).into_future());

        let unswitched = patroni.switch_over("a", "b", Ok(&login)).await.err().unwrap();
        assert_eq!(unswitched.setback, setback, "{status} {text}");
        let message = unswitched.fault.message;
        assert!(message.contains(&text.replace("hunter2 ", "***")), "{message}");
        assert_eq!(message.contains("the password begins or ends with white space"), status == 401);
    }
}
