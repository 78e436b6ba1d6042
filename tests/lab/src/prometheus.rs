//! Checking the metrics, the alerts and the dashboard with `promtool`.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;
use tokio::process::Command;

use crate::cluster::COMMAND_DEADLINE;
use crate::process::CommandExt;
use crate::{paths, tools};

/// One of the chart's files for Prometheus and Grafana.
pub fn file(name: &str) -> PathBuf {
    paths::repository().join("manifests/chart/monitoring").join(name)
}

/// Runs `promtool`, which can read `input` as `/dev/stdin`. A failure carries all that it printed.
pub async fn promtool(arguments: &[&str], input: &str) -> Result<String> {
    Command::new(tools::promtool().await?).args(arguments).run_with_input(input, COMMAND_DEADLINE).await
}

/// Every query of the dashboard, as Grafana might fill it in.
pub fn dashboard_queries() -> Result<Vec<String>> {
    let dashboard: Value = serde_json::from_str(&fs::read_to_string(file("dashboard.json"))?)?;
    let panels = dashboard["panels"].as_array().into_iter().flatten();
    let targets = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    let queries = targets.map(|target| target["expr"].as_str().unwrap_or_default());
    Ok(queries.map(|query| query.replace("$__rate_interval", "5m").replace("$__interval", "5m")).collect())
}
