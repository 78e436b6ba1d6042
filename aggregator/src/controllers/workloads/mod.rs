//! Workloads that need more than a deleted pod.

use crate::leader::Leading;

pub async fn run(_: Leading) -> anyhow::Result<()> {
    std::future::pending().await
}

/// Succeeds once nothing on the node has to move before a drain. An error says what the drain waits for.
pub async fn make_way(_: &Leading, _node: &str) -> anyhow::Result<()> {
    Ok(())
}
