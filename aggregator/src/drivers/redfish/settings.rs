//! A device's `redfish` block, checked and filled in.

use fencepost_proto::crd::RedfishSpec;
use reqwest::Url;

use crate::drivers::endpoint::{SYSTEMS, system_path};
use crate::drivers::secrets::Credentials;
use crate::drivers::tls::Trust;
use crate::drivers::{Fault, Secrets, trust};

/// Each means HTTPS, unless `+http` follows it.
const METAL3_SCHEMES: [&str; 6] = [
    "redfish",
    "redfish-virtualmedia",
    "idrac-redfish",
    "idrac-virtualmedia",
    "ilo5-redfish",
    "ilo5-virtualmedia",
];

#[derive(Clone, PartialEq, Eq)]
pub struct Settings {
    pub(super) address: Url,
    pub(super) system: Option<Url>,
    pub(super) credentials: Credentials,
    pub(super) trust: Trust,
}

impl Settings {
    /// `address` holds no placeholder any more.
    pub fn resolve(spec: &RedfishSpec, address: &str, secrets: &Secrets) -> Result<Self, Fault> {
        let address = parse_address(address)?;
        let credentials = secrets.credentials("redfish", &spec.credentials_secret)?;
        Self::new(address, credentials, trust::of("redfish", &spec.tls, secrets)?)
    }

    pub fn at(&self, address: &str) -> Result<Self, Fault> {
        Self::new(parse_address(address)?, self.credentials.clone(), self.trust.clone())
    }

    fn new(address: Url, credentials: Credentials, trust: Trust) -> Result<Self, Fault> {
        trust::refuse_plain_http("redfish", &address, &trust)?;
        let system = system_path(address.path()).map(|_| address.clone());
        Ok(Self { address, system, credentials, trust })
    }
}

/// The errors do not repeat the address, which may hold a password by mistake.
fn parse_address(address: &str) -> Result<Url, Fault> {
    let invalid = |why: &str| Fault::bad_parameter(format!("redfish.address {why}"));
    let (transport, rest) = address
        .split_once("://")
        .and_then(|(scheme, rest)| Some((transport(&scheme.to_ascii_lowercase())?, rest)))
        .ok_or_else(|| {
            invalid("must begin with https://, http:// or a Metal3 Redfish scheme like redfish://")
        })?;
    // `Url` would skip the slash and take the path's first segment for the host.
    if rest.starts_with(['/', '\\']) {
        return Err(invalid("has no host"));
    }
    let mut url = Url::parse(&format!("{transport}://{rest}"))
        .map_err(|error| invalid(&format!("is not a URL: {error}")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(invalid("must not hold credentials; put them in the credentialsSecret"));
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err(invalid("must end with the host or a system's path, with no '?' or '#'"));
    }
    // Many BMCs match a path by case. The standard spells all of it but the system's ID.
    if let Some((start, id)) = url.path().split_at_checked(SYSTEMS.len())
        && start.eq_ignore_ascii_case(SYSTEMS)
    {
        url.set_path(&format!("{SYSTEMS}{id}"));
    }
    Ok(url)
}

fn transport(scheme: &str) -> Option<&'static str> {
    let transport = match scheme.split_once('+') {
        Some((driver, transport)) if METAL3_SCHEMES.contains(&driver) => transport,
        None if METAL3_SCHEMES.contains(&scheme) => "https",
        _ => scheme,
    };
    ["https", "http"].into_iter().find(|known| *known == transport)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metal3_addresses_become_urls() {
        for (address, url) in [
            ("https://BMC:443", "https://bmc/"),
            ("redfish://bmc/redfish/v1/Systems/1", "https://bmc/redfish/v1/Systems/1"),
            ("REDFISH+HTTPS://BMC/REDFISH/V1/SYSTEMS/Node1", "https://bmc/redfish/v1/Systems/Node1"),
            ("redfish+http://[fd00::1]:8000", "http://[fd00::1]:8000/"),
            ("idrac-virtualmedia+https://bmc", "https://bmc/"),
            ("ilo5-redfish://bmc:8443", "https://bmc:8443/"),
        ] {
            assert_eq!(parse_address(address).unwrap().as_str(), url);
        }
    }

    #[test]
    fn a_bad_address_is_refused_and_not_repeated() {
        for address in [
            "bmc",
            "ipmi://bmc",
            "redfish+ftp://bmc",
            "https:///bmc",
            "https://a:hunter2@bmc",
            "http://bmc?a",
        ] {
            let fault = parse_address(address).unwrap_err();
            assert!(!fault.message.contains("hunter2"), "{fault}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::drivers::seeded())]

        #[test]
        fn an_address_gives_a_plain_url_or_a_fault_that_hides_the_password(
            address in r"(https?|redfish(\+https?)?|ftp)://[/\\\t]?((a:)?hunter2@)?(bmc|\[::1\]|\PC{0,2})(:[0-9]{0,5})?[/?#a]{0,3}",
        ) {
            match parse_address(&address) {
                Ok(url) => {
                    assert!(matches!(url.scheme(), "http" | "https") && !url.authority().contains('@'), "{url}");
                    assert!(url.query().or(url.fragment()).is_none(), "{url}");
                    assert_eq!(parse_address(url.as_str()).unwrap(), url);
                }
                Err(fault) => assert!(!fault.message.contains("hunter2"), "{fault}"),
            }
        }
    }
}
