//! Where a BMC listens, in a form that lets differently spelled addresses be compared.

use std::net::Ipv6Addr;

use reqwest::Url;

pub const IPMI_PORT: u16 = 623;
pub const HTTPS_PORT: u16 = 443;
/// The standard fixes this path, which saves asking the service root.
pub const SYSTEMS: &str = "/redfish/v1/Systems";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub system: Option<String>,
}

impl Endpoint {
    /// Takes a URL or any of Metal3's forms, in which no scheme means IPMI.
    pub fn parse(address: &str) -> Option<Self> {
        let (scheme, rest) = address.split_once("://").unwrap_or(("ipmi", address));
        let default_port = match scheme.to_ascii_lowercase().rsplit('+').next() {
            Some("ipmi" | "libvirt") => IPMI_PORT,
            Some("http") => 80,
            _ => HTTPS_PORT,
        };
        Self::on_port(rest, default_port)
    }

    /// Takes `host[:port][/path]`.
    pub fn on_port(address: &str, default_port: u16) -> Option<Self> {
        // With a scheme that it knows, `Url` would drop a port that is the scheme's default.
        let url = match address.parse::<Ipv6Addr>() {
            Ok(ip) => Url::parse(&format!("bmc://[{ip}]")),
            Err(_) => Url::parse(&format!("bmc://{address}")),
        };
        let url = url.ok()?;
        Some(Self {
            host: url.host_str()?.trim_end_matches('.').to_ascii_lowercase(),
            port: url.port().unwrap_or(default_port),
            system: system_path(url.path()),
        })
    }

    /// An address with no system stands for the BMC's only one.
    pub fn is_same_machine(&self, other: &Self) -> bool {
        let systems = self.system.as_ref().zip(other.system.as_ref());
        self.host == other.host
            && self.port == other.port
            && systems.is_none_or(|(a, b)| a.eq_ignore_ascii_case(b))
    }
}

/// None for a path that names the Redfish service rather than one of its systems.
pub fn system_path(path: &str) -> Option<String> {
    let path = path.trim_end_matches('/');
    let is_service = ["", "/redfish", "/redfish/v1", SYSTEMS].iter().any(|it| it.eq_ignore_ascii_case(path));
    (!is_service).then(|| path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_addresses_are_one_machine_if_host_port_and_system_agree() {
        for (a, b, is_same) in [
            ("https://bmc.example.com", "idrac-redfish://BMC.example.com.:443/redfish/v1/Systems/1", true),
            ("http://b/redfish/v1/Systems/1", "redfish-virtualmedia+http://b:80/redfish/v1/Systems/1/", true),
            ("HTTPS://B/REDFISH/V1/SYSTEMS/NODE1", "redfish://b/redfish/v1/Systems/Node1", true),
            ("10.0.0.1", "ipmi://10.0.0.1:623", true),
            ("fd00:0::1", "ipmi://[fd00::1]", true),
            ("10.0.0.1", "10.0.0.11", false),
            ("ipmi://host:6230", "ipmi://host:6231", false),
            ("https://b/redfish/v1/Systems/1", "redfish://b/redfish/v1/Systems/11", false),
        ] {
            let [a, b] = [a, b].map(|address| Endpoint::parse(address).unwrap());
            assert_eq!(a.is_same_machine(&b), is_same, "{a:?} {b:?}");
        }
    }

    #[test]
    fn an_empty_address_is_no_endpoint() {
        assert!(Endpoint::parse("").is_none());
    }

    proptest::proptest! {
        #![proptest_config(crate::drivers::seeded())]

        #[test]
        fn an_address_means_the_same_when_spelled_out(
            address in r"((ipmi|https?|redfish\+http)://)?([a-cA-C.]{1,4}|\[?fd00::1\]?|\PC{0,3})(:[0-9]{0,6})?(/[a/]{0,3})?",
        ) {
            let Some(parsed) = Endpoint::parse(&address).filter(|it| !it.host.is_empty()) else { return Ok(()) };
            let again = Endpoint::parse(&format!("redfish://{}:{}", parsed.host, parsed.port)).unwrap();
            assert!(parsed.is_same_machine(&again) && again.is_same_machine(&parsed), "{parsed:?} {again:?}");
        }
    }
}
