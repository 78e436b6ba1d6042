//! Stores the history of silences in a ConfigMap, whenever there is something new in it.

use std::time::Duration;

use fencepost_core::history::History;
use fencepost_core::time::backoff;
use fencepost_proto::names::HISTORY;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use tokio::time::sleep;

use super::log_write_error;
use crate::kubernetes::api;
use crate::leader::LeaderGuard;
use crate::replica::Replica;
use crate::replica::history::KEY;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Each write holds the whole history, so a large one is written less often.
const PAUSE_PER_SILENCE: Duration = Duration::from_millis(40);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    let (replica, mut failures) = (&guard.replica, 0_u32);
    loop {
        guard.sleep_until_synced(backoff(failures.saturating_add(1), LOOK_EVERY, LONGEST_RETRY)).await;
        if !is_due(replica) {
            continue;
        }
        let result = store(&guard).await;
        failures = if result.is_ok() { 0 } else { failures.saturating_add(1) };
        let error =
            result.err().inspect(|error| log_write_error(error, format_args!("the ConfigMap {HISTORY}")));
        let silences = {
            let mut stored = replica.silences.stored();
            // One failure is most often a conflict, and not worth an operator's attention.
            stored.write_error = error.filter(|_| failures > 1).map(|error| format!("{error:#}"));
            stored.history.silences.len()
        };
        sleep(PAUSE_PER_SILENCE * silences.min(1_000) as u32).await;
    }
}

fn is_due(replica: &Replica) -> bool {
    let stored = replica.silences.stored().clone();
    let has_news = replica.silences.recorder().has_news_to_store();
    !stored.is_stored || has_news || !replica.nodes_that_are_back(&stored.history).is_empty()
}

async fn store(guard: &LeaderGuard) -> anyhow::Result<()> {
    let replica = &guard.replica;
    anyhow::ensure!(replica.read_history().await, "it cannot be read");
    let _turn = replica.silences.calls.lock().await;
    let (stored, taken_at) = (replica.silences.stored().clone(), replica.clock.mono());
    let news = replica.silences.recorder().news_to_store();
    let history = replica.add_news(&stored.history, news);
    if !stored.is_stored || history != *stored.history {
        let written = write(guard, &history, stored.version).await?;
        replica.silences.stored().see(Some(&written), replica.clock.wall());
    }
    replica.silences.recorder().forget(taken_at);
    Ok(())
}

/// Guarded by the version that was read, so that a deposed leader overwrites nothing.
async fn write(guard: &LeaderGuard, history: &History, version: Option<String>) -> anyhow::Result<ConfigMap> {
    let (maps, exists) = (guard.replica.history_api(), version.is_some());
    let map = ConfigMap {
        metadata: ObjectMeta {
            name: Some(HISTORY.to_owned()),
            labels: Some([("app.kubernetes.io/name".to_owned(), "fencepost".to_owned())].into()),
            resource_version: version,
            ..ObjectMeta::default()
        },
        data: Some([(KEY.to_owned(), serde_json::to_string(history)?)].into()),
        ..ConfigMap::default()
    };
    guard.check()?;
    Ok(match exists {
        true => api::call(maps.patch(HISTORY, &PatchParams::default(), &Patch::Merge(&map))).await?,
        false => api::call(maps.create(&PostParams::default(), &map)).await?,
    })
}
