//! The result of one case.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::case::{Case, Fault, Load, Mover, Stacked};
use super::stopwatch::{Run, Step};
use crate::commands::bench::spread;

#[derive(Serialize)]
pub struct Row {
    #[serde(skip)]
    pub case: Case,
    fault: Fault,
    method: &'static str,
    /// Empty for the oracle and for Kubernetes alone.
    profile: &'static str,
    load: Load,
    #[serde(flatten)]
    stacked: Option<Stacked>,
    runs: usize,
    pub median_s: f64,
    max_s: f64,
    /// What Kubernetes takes with an oracle. `None` until that has been timed.
    floor_s: Option<f64>,
    /// In how many runs the Node authorizer refused the new pod's kubelet at first.
    refused_runs: usize,
    /// The median time from the fault to each step.
    pub steps_s: BTreeMap<Step, f64>,
    /// From the proof until the node's last pod is gone: the median, and the longest.
    #[serde(skip_serializing_if = "Option::is_none")]
    release_s: Option<(f64, f64)>,
    /// By Storage, from the fault until the pod and its volume are released: the median, and the longest.
    #[serde(skip_serializing_if = "Option::is_none")]
    silence_to_release_s: Option<(f64, f64)>,
}

impl Row {
    /// `None` if the case has no result.
    pub fn of(case: Case, results: &[(Case, Vec<Run>)]) -> Option<Self> {
        let runs_of = |case| results.iter().find(|(it, _)| *it == case).map(|(_, runs)| runs.as_slice());
        let of = |runs: &[Run], step| {
            spread(runs.iter().filter_map(|run| run.times.get(&step)).copied().collect())
        };
        let runs = runs_of(case)?;
        let (method, profile) = match case.mover {
            Mover::Fencepost(profile) if case.load == Load::Ceph => ("Storage", profile),
            Mover::Fencepost(profile) => ("Power", profile),
            Mover::Oracle => ("oracle", ""),
            Mover::Kubernetes => ("out-of-service", ""),
            Mover::Pacemaker(tuning) => ("Pacemaker", tuning.name()),
        };
        let (median_s, max_s) = of(runs, Step::FirstWrite);
        let steps = runs.iter().flat_map(|run| run.times.keys()).filter(|step| **step != Step::Emptied);
        let release = |run: &Run| run.times.get(&Step::Emptied)?.checked_sub(*run.times.get(&Step::Proof)?);
        Some(Self {
            case,
            fault: case.fault,
            method,
            profile,
            load: case.load,
            stacked: case.stacked,
            runs: runs.len(),
            median_s,
            max_s,
            floor_s: runs_of(case.floor()).map(|runs| of(runs, Step::FirstWrite).0),
            refused_runs: runs.iter().filter(|run| run.was_refused).count(),
            steps_s: steps.map(|step| (*step, of(runs, *step).0)).collect(),
            release_s: runs.iter().map(release).collect::<Option<_>>().map(spread),
            silence_to_release_s: (case.load == Load::Ceph).then(|| of(runs, Step::Released)),
        })
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, runs, median_s, max_s, floor_s, refused_runs, .. } = self;
        write!(f, "{case}: median {median_s:.2} s, longest {max_s:.2} s of {runs} runs")?;
        if *refused_runs > 0 {
            write!(f, ", {refused_runs} held up by the Node authorizer")?;
        }
        writeln!(f, "{}", floor_s.map(|floor| format!("; floor {floor:.2} s")).unwrap_or_default())?;
        let steps: Vec<_> = self.steps_s.iter().map(|(step, at)| format!("{step:?} {at:.2}")).collect();
        write!(f, "    {}", steps.join(", "))?;
        if let Some((median, longest)) = self.silence_to_release_s {
            write!(f, "; from silence to the release {median:.2} s, at most {longest:.2} s")?;
        }
        self.release_s.map_or(Ok(()), |(median, longest)| {
            write!(f, "; from the proof to the last deletion {median:.2} s, at most {longest:.2} s")
        })
    }
}
