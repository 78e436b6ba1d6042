//! A client that inserts twenty rows a second, and remembers each that was acknowledged.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Database;
use crate::cluster::COMMAND_DEADLINE;

const EVERY: Duration = Duration::from_millis(50);

type Acknowledged = Vec<(String, Instant)>;

pub struct Inserter {
    database: Database,
    acknowledged: watch::Receiver<Acknowledged>,
    _client: JoinSet<()>,
}

impl Database {
    /// Returns after the first row. The client follows Patroni's lock, as a Service would, only sooner.
    pub async fn inserter(&self) -> Result<Inserter> {
        self.sql(&self.leader().await?, "create table rows (id uuid default gen_random_uuid())").await?;
        let (sender, acknowledged) = watch::channel(Vec::new());
        let (database, mut client) = (self.clone(), JoinSet::new());
        client.spawn(async move {
            loop {
                // Whatever ends a session shows as a stall.
                database.insert(&sender).await.ok();
                tokio::time::sleep(EVERY).await;
            }
        });
        let inserter = Inserter { database: self.clone(), acknowledged, _client: client };
        inserter.next_row().await?;
        Ok(inserter)
    }

    /// psql prints a row only once its transaction has committed.
    async fn insert(&self, acknowledged: &watch::Sender<Acknowledged>) -> Result<()> {
        let mut psql = self.psql(&self.leader().await?).await?;
        psql.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut psql = psql.kill_on_drop(true).spawn()?;
        let script =
            format!("insert into rows default values returning id \\watch {}\n", EVERY.as_secs_f64());
        psql.stdin.take().context("no standard input")?.write_all(script.as_bytes()).await?;
        let mut lines = BufReader::new(psql.stdout.take().context("no standard output")?).lines();
        while let Some(id) = lines.next_line().await? {
            if !id.is_empty() {
                acknowledged.send_modify(|rows| rows.push((id, Instant::now())));
            }
        }
        Ok(())
    }
}

impl Inserter {
    /// Waits for a row later than this call, and returns when it was acknowledged.
    pub async fn next_row(&self) -> Result<Instant> {
        let mut acknowledged = self.acknowledged.clone();
        acknowledged.mark_unchanged();
        tokio::time::timeout(COMMAND_DEADLINE, acknowledged.changed())
            .await
            .context("no insert succeeds")??;
        acknowledged.borrow().last().map(|(_, at)| *at).context("there is no row")
    }

    /// Waits for writes to go on, and fails unless the leader has every row that was acknowledged.
    pub async fn check_nothing_lost(&self) -> Result<()> {
        self.next_row().await?;
        let acknowledged = self.acknowledged.borrow().clone();
        let stored = self.database.sql(&self.database.leader().await?, "select id from rows").await?;
        let stored: BTreeSet<_> = stored.lines().collect();
        let lost = acknowledged.iter().filter(|(id, _)| !stored.contains(id.as_str())).count();
        ensure!(lost == 0, "{lost} of {} acknowledged rows are lost", acknowledged.len());
        Ok(())
    }

    /// The longest time between two rows, of those from `since` on.
    pub fn longest_stall(&self, since: Instant) -> Duration {
        let rows = self.acknowledged.borrow();
        let pairs = rows.windows(2).filter(|pair| pair[0].1 >= since);
        pairs.map(|pair| pair[1].1 - pair[0].1).max().unwrap_or_default()
    }
}
