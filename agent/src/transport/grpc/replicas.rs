//! From EndpointSlices to the aggregator's replicas.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use fencepost_proto::names::{INTAKE_PORT_NAME, MAX_ADDRESSES};
use k8s_openapi::api::discovery::v1::EndpointSlice;

use crate::address;

const MAX_REPLICAS: usize = 16;

/// The addresses of each pod, ready or not: a replica must hear the agents before it can be ready.
pub fn in_slices<'a>(slices: impl IntoIterator<Item = &'a EndpointSlice>) -> Vec<Vec<SocketAddr>> {
    let mut pods = BTreeMap::<String, Vec<SocketAddr>>::new();
    for slice in slices {
        let Some(port) = intake_port(slice) else { continue };
        for endpoint in &slice.endpoints {
            let Some(&ip) = address::usable(&endpoint.addresses).first() else { continue };
            let pod = endpoint.target_ref.as_ref().and_then(|pod| pod.uid.clone().or(pod.name.clone()));
            pods.entry(pod.unwrap_or_else(|| ip.to_string())).or_default().push((ip, port).into());
        }
    }
    let tidy = |mut addresses: Vec<SocketAddr>| {
        addresses.sort();
        addresses.dedup();
        addresses.truncate(MAX_ADDRESSES);
        addresses
    };
    pods.into_values().take(MAX_REPLICAS).map(tidy).collect()
}

fn intake_port(slice: &EndpointSlice) -> Option<u16> {
    let intake = slice.ports.iter().flatten().find(|port| port.name.as_deref() == Some(INTAKE_PORT_NAME))?;
    intake.port?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn slice(port_name: &str, pods: &[(&str, &str)]) -> EndpointSlice {
        let endpoint = |(uid, ip): &(&str, &str)| json!({"addresses": [ip], "conditions": {"ready": false}, "targetRef": {"uid": uid}});
        let endpoints: Vec<_> = pods.iter().map(endpoint).collect();
        let ports = json!([{"name": "status", "port": 1}, {"name": port_name, "port": 9742}]);
        from_value(json!({"addressType": "IPv4", "endpoints": endpoints, "ports": ports})).unwrap()
    }

    #[test]
    fn a_pod_is_one_replica_in_however_many_slices() {
        let slices = [
            slice("intake", &[("a", "2001:db8::1")]),
            slice("intake", &[("a", "192.0.2.1"), ("b", "192.0.2.2"), ("c", "nonsense")]),
            slice("intake", &[("b", "192.0.2.2")]),
            slice("other", &[("d", "192.0.2.4")]),
        ];
        let found = format!("{:?}", in_slices(&slices));
        assert_eq!(found, "[[192.0.2.1:9742, [2001:db8::1]:9742], [192.0.2.2:9742]]");
    }
}
