//! `cargo lab screenshot`

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Browser, Lab, Options, Ui, Workload, paths, tools};
use tokio::process::Command;

const WIDTH: u32 = 1200;
const DEADLINE: Duration = Duration::from_secs(300);
/// The node stays off, so that the incident holds still for its picture.
const POLICY: &str = "
apiVersion: fencepost.dev/v1alpha1
kind: NodePolicy
metadata: {name: workers}
spec: {mode: Enforce, fencing: {afterRelease: StayOff}}
";

pub async fn run() -> Result<()> {
    tools::debian::install(&["fonts-inter", "pngquant"]).await?;
    let lab = Lab::start(Options { nodes: 6, zones: 3, ..Options::default() }).await?;
    lab.apply(POLICY).await?;
    let aggregators = lab.pods("aggregator").await?;
    let taken: Vec<_> = aggregators.into_iter().filter_map(|pod| pod.spec?.node_name).collect();
    let victim = lab.nodes().into_iter().rfind(|node| !taken.contains(node)).context("no node is free")?;
    let writer = lab.writer("db", Workload::StatefulSet, &victim).await?;

    let ui = Ui::start(lab.fencepost_command()?, &["--no-open"]).await?;
    let browser = Browser::start().await?;
    browser.visit(&ui.url).await?;
    lab.partition(&[&victim]).await?;
    writer.moved_from(&victim, DEADLINE).await?;
    browser.wait_for("#incident h2", "Released").await?;
    browser.wait_for("#nodes", "Released").await?;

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
