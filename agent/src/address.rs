//! A peer's addresses, as its kubelet wrote them.

use std::net::{IpAddr, Ipv4Addr};

use fencepost_proto::names::MAX_ADDRESSES;

/// Those of `addresses` that can name one machine.
pub fn usable(addresses: &[String]) -> Vec<IpAddr> {
    let parsed = addresses.iter().filter_map(|text| Some(text.parse::<IpAddr>().ok()?.to_canonical()));
    let unicast = |ip: &IpAddr| !ip.is_unspecified() && !ip.is_multicast() && *ip != Ipv4Addr::BROADCAST;
    parsed.filter(unicast).take(MAX_ADDRESSES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_addresses_are_skipped_and_the_rest_are_bounded() {
        let given = ["n1.example", "", "0.0.0.0", "ff02::1", "255.255.255.255", "::ffff:127.0.0.2", "::1"];
        let kept: Vec<_> = usable(&given.map(String::from)).iter().map(IpAddr::to_string).collect();
        assert_eq!(kept, ["127.0.0.2", "::1"]);
        assert_eq!(usable(&vec!["::1".to_owned(); 100]).len(), MAX_ADDRESSES);
    }
}
