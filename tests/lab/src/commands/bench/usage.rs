//! What a process takes, and what the API server is asked to write.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fencepost_lab::Lab;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// The one that was given this argument.
    pub fn with(argument: &str) -> Result<Self> {
        Self::find("cmdline", argument)
    }

    pub fn of_replica(pod: &str) -> Result<Self> {
        Self::find("environ", &format!("POD_NAME={pod}"))
    }

    fn find(file: &str, entry: &str) -> Result<Self> {
        let has_it = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/{file}"))
                .is_ok_and(|all| all.split('\0').any(|it| it == entry))
        };
        let mut pids =
            fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.find(has_it).map(Self).with_context(|| format!("no process has {entry}"))
    }

    /// Of all its threads, in the kernel and out.
    pub fn processor_time(self) -> Result<Duration> {
        let mut nanoseconds = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.0))? {
            let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanoseconds += figures.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanoseconds))
    }

    /// The most that has been resident, the program's own pages included.
    pub fn peak_mib(self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        Ok((kib.context("the process has ended")?.parse::<f64>()? / 102.4).round() / 10.0)
    }
}

pub struct Meter {
    process: Process,
    since: Instant,
    used_before: Duration,
}

impl Meter {
    pub fn on(process: Process) -> Result<Self> {
        Ok(Self { process, since: Instant::now(), used_before: process.processor_time()? })
    }

    pub fn cores(&self) -> Result<f64> {
        let used = self.process.processor_time()?.saturating_sub(self.used_before);
        Ok((used.div_duration_f64(self.since.elapsed()) * 1e4).round() / 1e4)
    }
}

/// How many requests to change anything but a Lease the API server has had, from anyone.
pub async fn api_writes(lab: &Lab) -> Result<f64> {
    let metrics = lab.client().request_text(hyper::Request::get("/metrics").body(Vec::new())?).await?;
    let verbs = ["POST", "PUT", "PATCH", "APPLY", "DELETE"].map(|verb| format!("verb=\"{verb}\""));
    let is_write = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && verbs.iter().any(|verb| line.contains(verb))
            && !line.contains("resource=\"leases\"")
    };
    let count = |line: &str| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?);
    metrics.lines().filter(is_write).map(count).sum()
}
