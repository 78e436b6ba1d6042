//! How to reach a BMC, from a device's `ipmi` block or from the parameters of `fence_ipmilan`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use fencepost_core::fence_agent;
use fencepost_proto::crd::IpmiSpec;

use crate::drivers::endpoint::{Endpoint, IPMI_PORT};
use crate::drivers::secrets::Credentials;
use crate::drivers::{Fault, Secrets, agent};

/// HMAC-SHA256 with AES, and then HMAC-SHA1 with AES.
const CIPHER_SUITES: [&str; 2] = ["17", "3"];
const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Eq)]
pub struct Settings {
    pub(super) bmc: Endpoint,
    pub(super) credentials: Credentials,
    /// The BMC's own key, Kg.
    pub(super) key: Option<OsString>,
    /// To be tried in turn.
    pub(super) cipher_suites: Vec<String>,
    pub(super) options: Vec<(&'static str, String)>,
    pub(super) deadline: Duration,
    /// A fence agent gives none, and its device may have been drilled because its GUID is not the system UUID.
    pub(super) reads_guid: bool,
    /// False for a virtual BMC that may call a suspended machine off.
    pub(super) off_is_stopped: bool,
}

impl Settings {
    /// `address` holds no placeholder any more.
    pub fn resolve(spec: &IpmiSpec, address: &str, secrets: &Secrets) -> Result<Self, Fault> {
        Ok(Self {
            bmc: parse_address(address)?,
            credentials: secrets.credentials("ipmi", &spec.credentials_secret)?,
            key: None,
            cipher_suites: cipher_suites(spec.cipher_suite.map(|it| it.to_string())),
            options: vec![("-I", "lanplus".into()), ("-L", "operator".into()), ("-N", "2".into())],
            deadline: DEADLINE,
            reads_guid: true,
            off_is_stopped: true,
        })
    }

    pub fn at(&self, address: &str) -> Result<Self, Fault> {
        Ok(Self { bmc: parse_address(address)?, ..self.clone() })
    }

    /// What the agent would tell `ipmitool`, with its defaults.
    pub fn of_agent(agent: &agent::Settings) -> Result<Self, Fault> {
        let get = |option| agent.get(option).map(str::to_owned);
        let port = agent.get("ipport").map_or(Some(IPMI_PORT), |port| port.parse().ok());
        let bmc = agent
            .get("ip")
            .or(agent.get("plug"))
            .zip(port)
            .and_then(|(ip, port)| Endpoint::on_port(ip, port));
        let is_lanplus = fence_agent::speaks_ipmi_2(&agent.name, agent.get("lanplus"));
        let options = [
            ("-I", Some(if is_lanplus { "lanplus" } else { "lan" }.to_owned())),
            ("-L", get("privlvl").or(Some("administrator".into()))),
            ("-N", get("ipmitool_timeout").or(Some("2".into()))),
            ("-A", get("auth")),
            ("-t", get("target")),
        ];
        Ok(Self {
            bmc: bmc.ok_or_else(|| {
                Fault::bad_parameter("the parameter ip must be a host, and any ipport a port")
            })?,
            credentials: Credentials {
                username: get("username").unwrap_or_default(),
                password: get("password").unwrap_or_default(),
            },
            key: agent.get("hexadecimal_kg").map(parse_key).transpose()?,
            // IPMI 1.5 has none, and ipmitool then ignores it.
            cipher_suites: cipher_suites(get("cipher").or_else(|| (!is_lanplus).then(|| "3".into()))),
            options: options.into_iter().filter_map(|(flag, value)| Some((flag, value?))).collect(),
            deadline: agent.timeout,
            reads_guid: false,
            off_is_stopped: agent.off_is_stopped,
        })
    }

    /// The address is then a chassis', which many machines share.
    pub(super) fn is_bridged(&self) -> bool {
        self.options.iter().any(|(flag, _)| *flag == "-t")
    }
}

fn cipher_suites(only: Option<String>) -> Vec<String> {
    only.map_or_else(|| CIPHER_SUITES.map(str::to_owned).into(), |only| vec![only])
}

/// The error does not repeat the address, which may hold a password by mistake.
fn parse_address(address: &str) -> Result<Endpoint, Fault> {
    let address = address.to_ascii_lowercase();
    let address = address.strip_prefix("ipmi://").unwrap_or(&address);
    let bmc = Endpoint::on_port(address, IPMI_PORT).filter(|_| !address.contains(['/', '@', '?', '#']));
    bmc.ok_or_else(|| Fault::bad_parameter("ipmi.address must be HOST[:PORT]"))
}

/// It goes through the environment, which ends it at a zero byte. Keys are padded with those.
fn parse_key(hex: &str) -> Result<OsString, Fault> {
    let digits = hex.strip_prefix("0x").or(hex.strip_prefix("0X")).unwrap_or(hex).as_bytes();
    let byte =
        |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok().filter(|it| it.len() == 2)?, 16).ok();
    let bytes: Option<Vec<u8>> = digits.chunks(2).map(byte).collect();
    let key = bytes.and_then(|bytes| {
        let mut parts = bytes.split(|byte| *byte == 0);
        let key = parts.next()?.to_vec();
        parts.all(<[u8]>::is_empty).then_some(key)
    });
    key.map(OsString::from_vec).ok_or_else(|| {
        Fault::bad_parameter(
            "hexadecimal_kg must be pairs of hex digits, with 00 only at the end; give the BMC such a key",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_be_in_any_letter_case() {
        assert_eq!(parse_address("IPMI://BMC.Test:624").unwrap(), parse_address("bmc.test:624").unwrap());
    }

    #[test]
    fn a_key_that_the_environment_would_cut_short_is_refused() {
        assert_eq!(parse_key("0x61ff0000").unwrap().into_vec(), [0x61, 0xff]);
        assert!(["610062", "6", "zz", "é"].into_iter().all(|key| parse_key(key).is_err()));
    }
}
