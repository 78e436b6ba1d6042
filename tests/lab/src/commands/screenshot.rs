//! `cargo lab screenshot`

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Browser, Lab, Options, Ui, Workload, object, paths, tools};
use serde_json::json;
use tokio::process::Command;

const WIDTH: u32 = 1200;
const DEADLINE: Duration = Duration::from_secs(300);

pub async fn run() -> Result<()> {
    tools::debian::install(&["fonts-inter", "pngquant"]).await?;
    let lab = Lab::start(Options { nodes: 6, zones: 3, ..Options::default() }).await?;
    // The node stays off, so that the incident does not change while the pictures are taken.
    let spec = json!({"mode": "Enforce", "fencing": {"afterRelease": "StayOff"}});
    lab.apply(object("NodePolicy", "workers", spec)).await?;
    let victim = lab.nodes_without_replicas().await?.pop().context("no node is free")?;
    let writer = lab.writer("db", Workload::StatefulSet, &victim).await?;

    let ui = Ui::start(lab.fencepost_command()?, &["--no-open"]).await?;
    let browser = Browser::start().await?;
    browser.visit(&ui.url).await?;
    lab.partition(&[&victim]).await?;
    writer.moved_from(&victim, DEADLINE).await?;
    browser.wait_for("#blocked", "StaysOff").await?;
    browser.wait_for("#nodes", "Blocked").await?;

    let folder = paths::repository().join("docs/images");
    fs::create_dir_all(&folder)?;
    for scheme in ["light", "dark"] {
        let file = folder.join(format!("web-{scheme}.png"));
        fs::write(&file, browser.screenshot(WIDTH, scheme).await?)?;
        let mut shrink = Command::new("pngquant");
        shrink.args(["--force", "--strip", "--nofs", "--ext=.png", "128"]).arg(&file);
        ensure!(shrink.kill_on_drop(true).status().await?.success(), "pngquant failed");
        println!("{}", file.display());
    }
    browser.close().await
}
