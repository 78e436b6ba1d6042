//! Gauges that are counted afresh for each page, so that no series outlives what it is about.

use std::collections::BTreeMap;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

/// How many series of one group name their object. The rest share one.
const MAX_NAMED: usize = 20;
/// No Kubernetes object can have this name.
const OTHERS: &str = "(others)";

type Label<'a> = (&'static str, &'a str);
type Labels = Vec<(&'static str, String)>;

pub struct Tally {
    series: Family<Labels, Gauge>,
    named: BTreeMap<Labels, usize>,
}

impl Tally {
    pub fn new(registry: &mut Registry, name: &str, help: &str) -> Self {
        let series = Family::default();
        registry.register(name, help, series.clone());
        Self { series, named: BTreeMap::new() }
    }

    pub fn add(&self, labels: &[Label<'_>], count: impl Into<usize>) {
        self.series.get_or_create(&owned(labels)).inc_by(count.into().try_into().unwrap_or(i64::MAX));
    }

    /// Counts one object. Past `MAX_NAMED` in its group it is counted under `OTHERS`, so sums stay exact.
    pub fn name(&mut self, group: &[Label<'_>], (key, name): Label<'_>) {
        let named = self.named.entry(owned(group)).or_default();
        *named += 1;
        let name = if *named <= MAX_NAMED { name } else { OTHERS };
        self.add(&[group, &[(key, name)]].concat(), 1_usize);
    }
}

fn owned(labels: &[Label<'_>]) -> Labels {
    labels.iter().map(|(key, value)| (*key, (*value).to_owned())).collect()
}

/// A gauge with no labels.
pub fn show(registry: &mut Registry, name: &str, help: &str, value: impl Into<usize>) {
    registry.register(name, help, ConstGauge::new(value.into()));
}

pub fn show_version(registry: &mut Registry) {
    Tally::new(registry, "build_info", "Always 1").add(&[("version", env!("CARGO_PKG_VERSION"))], true);
}
