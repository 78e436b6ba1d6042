//! Metrics of MachineHealthChecks, under OpenShift's names, so that its alerts and dashboards go on working.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type CheckLabels = [(&'static str, String); 2];

#[derive(Clone, Default)]
pub struct CheckMetrics {
    covered: Family<CheckLabels, Gauge>,
    short_circuit: Family<CheckLabels, Gauge>,
    successes: Family<CheckLabels, Counter>,
}

impl CheckMetrics {
    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("mapi_machinehealthcheck");
        registry.register("nodes_covered", "Machines that the check selects", self.covered.clone());
        registry.register("short_circuit", "1 while too many are unhealthy", self.short_circuit.clone());
        registry.register("remediation_success", "Machines healed by a remediation", self.successes.clone());
    }

    pub fn series(&self, namespace: &str, name: &str) -> CheckSeries {
        let labels = [("name", name.to_owned()), ("namespace", namespace.to_owned())];
        self.successes.get_or_create(&labels).inc_by(0);
        CheckSeries { all: self.clone(), labels }
    }
}

/// One check's series. They end with this, so only the leader shows them, and only while the check exists.
pub struct CheckSeries {
    all: CheckMetrics,
    labels: CheckLabels,
}

impl CheckSeries {
    pub fn set(&self, covered: usize, short_circuit: bool) {
        self.all.covered.get_or_create(&self.labels).set(covered.try_into().unwrap_or(i64::MAX));
        self.all.short_circuit.get_or_create(&self.labels).set(short_circuit.into());
    }

    pub fn count_success(&self) {
        self.all.successes.get_or_create(&self.labels).inc();
    }
}

impl Drop for CheckSeries {
    fn drop(&mut self) {
        self.all.covered.remove(&self.labels);
        self.all.short_circuit.remove(&self.labels);
        self.all.successes.remove(&self.labels);
    }
}
