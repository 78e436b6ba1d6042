//! Counts each tool's bytes on the lab's switch.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fencepost_lab::{CommandExt, Lab};
use serde_json::Value;
use tokio::time::sleep;

use super::DEADLINE;

/// For each port, the bytes a second that cross the switch to or from it, IP headers included.
/// `None` stands for all other IPv4 packets.
pub async fn measure(lab: &Lab, ports: &[Option<u16>], length: Duration) -> Result<Vec<f64>> {
    let mut table = "add table bridge traffic
        add chain bridge traffic forward { type filter hook forward priority 1; }\n"
        .to_owned();
    for port in ports {
        table += &format!("add counter bridge traffic {}\n", counter(*port));
    }
    let rule = |test: String, port| {
        format!("add rule bridge traffic forward {test} counter name {} accept\n", counter(port))
    };
    for port in ports.iter().flatten() {
        for end in ["sport", "dport"] {
            table += &rule(format!("meta l4proto {{ tcp, udp }} th {end} {port}"), Some(*port));
        }
    }
    table += &rule("ether type ip".to_owned(), None);

    nft(lab, &table).await?;
    let started = Instant::now();
    sleep(length).await;
    let listing: Value = serde_json::from_str(&nft(lab, "list counters table bridge traffic").await?)?;
    let elapsed = started.elapsed().as_secs_f64();
    let rate = |port: &Option<u16>| {
        let mut counters = listing["nftables"].as_array()?.iter().map(|item| &item["counter"]);
        Some(counters.find(|it| it["name"] == counter(*port))?["bytes"].as_f64()? / elapsed)
    };
    ports.iter().map(rate).collect::<Option<_>>().with_context(|| format!("a counter is missing: {listing}"))
}

fn counter(port: Option<u16>) -> String {
    port.map_or("others".to_owned(), |port| format!("port{port}"))
}

async fn nft(lab: &Lab, commands: &str) -> Result<String> {
    // The switch is in the BMCs' network.
    lab.command_on("bmc", "nft").await?.args(["--json", commands]).run(DEADLINE).await
}
