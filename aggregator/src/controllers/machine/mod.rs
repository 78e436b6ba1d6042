//! MachineHealthChecks.

use crate::leader::Leading;

pub async fn run(_: Leading) -> anyhow::Result<()> {
    std::future::pending().await
}
