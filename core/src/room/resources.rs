//! Quantities, and what a pod requests in all.

use std::collections::BTreeMap;

/// Amounts by the resource's name, in thousandths.
pub type Resources = BTreeMap<String, i64>;

#[derive(Clone, Debug, Default)]
pub struct Container {
    pub requests: Resources,
    /// An init container that goes on running.
    pub is_sidecar: bool,
}

/// A Kubernetes quantity, in thousandths. One that is too large becomes the largest.
pub fn quantity(text: &str) -> Option<i64> {
    let (number, suffix) = text.split_at(text.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len());
    let power = |units: [&str; 6]| units.iter().zip(1..).find(|(unit, _)| **unit == suffix).map(|(_, it)| it);
    let unit = match suffix {
        "n" => 1e-6,
        "u" => 1e-3,
        "m" => 1.0,
        "" => 1e3,
        _ => match power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
            Some(power) => 1e3 * 1024_f64.powi(power),
            None => 1e3 * 1e3_f64.powi(power(["k", "M", "G", "T", "P", "E"])?),
        },
    };
    number.parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| (number * unit).round() as i64)
}

/// As the scheduler counts. `whole_pod` is the pod's own `resources.requests`.
pub fn requests(
    init_containers: &[Container],
    containers: &[Container],
    whole_pod: Resources,
    overhead: &Resources,
) -> Resources {
    let (mut running, mut peak) = (Resources::new(), Resources::new());
    // Each init container runs beside the sidecars that come before it.
    for container in init_containers {
        let mut meanwhile = running.clone();
        combine(&mut meanwhile, &container.requests, i64::saturating_add);
        combine(&mut peak, &meanwhile, i64::max);
        if container.is_sidecar {
            running = meanwhile;
        }
    }
    containers.iter().for_each(|container| combine(&mut running, &container.requests, i64::saturating_add));
    combine(&mut running, &peak, i64::max);
    running.extend(whole_pod);
    combine(&mut running, overhead, i64::saturating_add);
    running.insert("pods".to_owned(), 1000);
    running.retain(|_, amount| *amount > 0);
    running
}

fn combine(total: &mut Resources, more: &Resources, by: fn(i64, i64) -> i64) {
    for (name, amount) in more {
        let sum = total.entry(name.clone()).or_default();
        *sum = by(*sum, *amount);
    }
}
