//! Which of the API server's answers let the agent stop its watchdog.

use fencepost_agent::api_reader::READ_EVERY;
use fencepost_core::watchdog::ArmingPhase::{Armed, Disarmed, Offered};
use fencepost_core::watchdog::agent::{Leftover, PodState};
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use tokio::time::sleep;

use crate::cluster::{AGENT, Tenant, idle_pod};
use crate::until;

#[tokio::test]
async fn a_generation_is_over_once_its_record_is_disarmed_replaced_or_gone() {
    let tenant = Tenant::new().await;
    let mut reader = tenant.reader();
    assert_eq!((reader.may_disarm(1).await, reader.leftover().await), (false, Leftover::Active(1)));
    tenant.record(1, Disarmed).await;
    assert_eq!((reader.may_disarm(1).await, reader.leftover().await), (true, Leftover::Ended(1)));
    tenant.record(2, Offered).await;
    assert_eq!([reader.may_disarm(1).await, reader.may_disarm(2).await], [true, false]);
    tenant.delete_record().await;
    assert_eq!((reader.may_disarm(2).await, reader.leftover().await), (true, Leftover::Nothing));
}

#[tokio::test]
async fn no_generation_is_over_while_another_is_armed_on_the_same_timer() {
    let mut tenant = Tenant::new().await;
    let mut reader = tenant.reader();
    tenant.record(2, Armed).await;
    assert_eq!([reader.may_disarm(1).await, reader.may_disarm(3).await], [false, false]);

    tenant.identity.boot = "another".into();
    tenant.record(4, Armed).await;
    assert!(reader.may_disarm(1).await);
}

#[tokio::test]
async fn a_generation_is_over_once_its_pod_is_gone_or_replaced() {
    let tenant = Tenant::new().await;
    let mut reader = tenant.reader();
    assert_eq!(reader.pod().await, PodState::Active);
    tenant.delete::<Pod>(AGENT).await;
    assert!(reader.may_disarm(1).await);
    tenant.apply::<Pod>(AGENT, idle_pod()).await;
    assert!(reader.may_disarm(1).await);
}

#[tokio::test]
async fn lost_rights_count_once_they_are_confirmed() {
    let tenant = Tenant::new().await;
    let mut reader = tenant.reader();
    tenant.lose_rights().await;
    assert!(!reader.may_disarm(1).await);
    until("it is confirmed", async || reader.may_disarm(1).await).await;
}

#[tokio::test]
async fn the_token_of_a_deleted_account_ends_a_generation() {
    let tenant = Tenant::new().await;
    let mut reader = tenant.reader();
    tenant.delete::<ServiceAccount>(AGENT).await;
    until("the server's cache forgets the token", async || reader.may_disarm(1).await).await;
}

#[tokio::test]
async fn a_server_that_is_away_ends_nothing() {
    let tenant = Tenant::new().await;
    let mut reader = tenant.reader();
    tenant.record(1, Disarmed).await;
    tenant.relay.shut();
    assert!(!reader.may_disarm(1).await);
    sleep(READ_EVERY).await;
    assert_eq!((reader.may_disarm(1).await, reader.leftover().await), (false, Leftover::Unknown));
}
