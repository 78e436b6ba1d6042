//! The step `saturate`: keeps every core busy, and measures that it was.

use std::time::{Duration, Instant};
use std::{fmt, fs, hint, thread};

use anyhow::{Context, Result, ensure};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::runner::{Runner, log};

const TURN: Duration = Duration::from_millis(10);
const SLEEP: Duration = Duration::from_millis(1);
const SAMPLE_EVERY: Duration = Duration::from_millis(250);
const REPORT_EVERY: Duration = Duration::from_secs(60);
const MOST_IDLE_PERCENT: f64 = 5.0;

impl Runner {
    pub async fn saturate(&mut self, length: Duration) -> Result<()> {
        let (started, first) = (Instant::now(), Ticks::read()?);
        let _spinners = start_spinners(first.cores);
        let mut queue = Vec::new();
        while started.elapsed() < length {
            let (from, sampled) = (Ticks::read()?, queue.len());
            let until = length.min(started.elapsed() + REPORT_EVERY);
            while started.elapsed() < until {
                tokio::time::sleep(SAMPLE_EVERY).await;
                queue.push(other_runnable_tasks()?);
            }
            let load = Load::since(&from, &queue[sampled..])?;
            log(format_args!("  {} of {} s: {load}", until.as_secs(), length.as_secs()));
            self.review().await?;
        }
        let load = Load::since(&first, &queue)?;
        println!("{} s on {} cores: {load}", started.elapsed().as_secs(), first.cores);
        ensure!(load.idle_percent <= MOST_IDLE_PERCENT, "the cores were not saturated: {load}");
        Ok(())
    }
}

/// One thread per core, at normal priority. They top up the host's load, and end when the guard is dropped.
fn start_spinners(cores: usize) -> DropGuard {
    let ended = CancellationToken::new();
    for _ in 0..cores {
        let ended = ended.clone();
        thread::spawn(move || {
            while !ended.is_cancelled() {
                take_turn(cores);
            }
        });
    }
    ended.drop_guard()
}

/// Spins only if a core would otherwise be idle. The longer the queue, the less often it looks.
fn take_turn(cores: usize) {
    match other_runnable_tasks().unwrap_or_default().checked_sub(cores) {
        Some(waiting) => thread::sleep(SLEEP * (1 + 4 * waiting.min(10) as u32)),
        None => {
            let started = Instant::now();
            while started.elapsed() < TURN {
                hint::spin_loop();
            }
        }
    }
}

/// Those on the host that run or wait for a core, the caller aside.
fn other_runnable_tasks() -> Result<usize> {
    let text = fs::read_to_string("/proc/loadavg")?;
    let field = text.split([' ', '/']).nth(3).context("/proc/loadavg is too short")?;
    Ok(field.parse::<usize>()?.saturating_sub(1))
}

/// The host's processor time since it booted.
struct Ticks {
    cores: usize,
    idle: u64,
    all: u64,
}

impl Ticks {
    fn read() -> Result<Self> {
        let text = fs::read_to_string("/proc/stat")?;
        let cores = text.lines().skip(1).take_while(|line| line.starts_with("cpu")).count();
        // The two fields after these count guests' time a second time.
        let ticks =
            text.split_whitespace().skip(1).take(8).map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        let [_, _, _, idle, waiting_for_io, ..] = ticks[..] else { anyhow::bail!("/proc/stat is too short") };
        Ok(Self { cores, idle: idle + waiting_for_io, all: ticks.iter().sum() })
    }
}

struct Load {
    idle_percent: f64,
    mean_queue: f64,
}

impl Load {
    fn since(from: &Ticks, queue: &[usize]) -> Result<Self> {
        let to = Ticks::read()?;
        let (idle, all) = (to.idle.saturating_sub(from.idle), to.all.saturating_sub(from.all));
        Ok(Self {
            idle_percent: 100.0 * idle as f64 / all.max(1) as f64,
            mean_queue: queue.iter().sum::<usize>() as f64 / queue.len().max(1) as f64,
        })
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2}% idle, with a mean run queue of {:.1}", self.idle_percent, self.mean_queue)
    }
}
