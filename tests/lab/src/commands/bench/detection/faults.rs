//! What a live node is put through. None of it depends on the tool or its timings.

use std::time::Duration;

use anyhow::Result;
use fencepost_lab::{Lab, Loss};
use tokio::time::{Instant, sleep, sleep_until};

const VICTIM: &str = "n2";
/// The next node in Corosync's ring, and one that probes the victim or is probed by it.
const NEIGHBOUR: &str = "n3";

/// Shorter than any tool takes to find a dead node. The whole cycle is no multiple of a probe interval.
const LINK_DOWN: Duration = Duration::from_millis(1500);
const LINK_UP: Duration = Duration::from_millis(1200);
/// A range, since any one length would favour the tools that are just slower than it.
const STALLS: [Duration; 4] =
    [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4), Duration::from_secs(8)];
const BETWEEN_STALLS: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Fault {
    Loss,
    OneWay,
    Flapping,
    Starved,
}

impl Fault {
    pub const ALL: [Self; 4] = [Self::Loss, Self::OneWay, Self::Flapping, Self::Starved];

    /// Lasts for at least `length`, and leaves all as it was.
    pub async fn inject(self, lab: &Lab, length: Duration) -> Result<()> {
        let end = Instant::now() + length;
        match self {
            Self::Loss => {
                let loss = Loss { percent: 30, ..Loss::ALL };
                lab.drop_packets(VICTIM, "all", loss).await?;
                lab.drop_packets("all", VICTIM, loss).await?;
            }
            Self::OneWay => lab.drop_packets(VICTIM, NEIGHBOUR, Loss::ALL).await?,
            Self::Flapping => {
                while Instant::now() < end {
                    hold(lab.partition(&[VICTIM]), LINK_DOWN).await?;
                    hold(lab.heal(), LINK_UP).await?;
                }
            }
            Self::Starved => {
                while Instant::now() < end {
                    for stall in STALLS {
                        hold(lab.freeze(VICTIM), stall).await?;
                        lab.thaw(VICTIM).await?;
                        sleep(BETWEEN_STALLS).await;
                    }
                }
            }
        }
        sleep_until(end).await;
        lab.heal().await
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Loss => "loss",
            Self::OneWay => "one-way",
            Self::Flapping => "flapping",
            Self::Starved => "starved",
        }
    }
}

/// Timed from the request, since the change that ends the state takes about as long as this one.
async fn hold(change: impl Future<Output = Result<()>>, length: Duration) -> Result<()> {
    let end = Instant::now() + length;
    change.await?;
    sleep_until(end).await;
    Ok(())
}
