//! A BareMetalHost becomes a FenceDevice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use fencepost_proto::crd::{FenceDeviceSpec, HostReference, IpmiSpec, RedfishSpec, TlsSpec, patterns};
use regex::Regex;

use super::Conversion;
use super::field::{Field, NAME, TextRule, regex};
use super::object::Object;
use super::secrets::SecretPlan;

/// As Metal3 reads an address: with no scheme, it is IPMI.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"^((?<scheme>[A-Za-z][-+A-Za-z0-9]*)://)?(?<login>[^/?#]*@)?",
        r"(?<host>[A-Za-z0-9][-A-Za-z0-9._]*|\[[0-9A-Fa-f:.]+\])(:(?<port>[0-9]{1,5}))?",
        r"(?<path>/[-A-Za-z0-9._~:%+=,/]*)?(?<query>\?[^@]*)?$",
    ))
});
static REDFISH: TextRule = TextRule::new("Redfish", 64, || regex(&format!("^{}$", patterns::REDFISH_SCHEME)));
static PLAIN_HTTP: LazyLock<Regex> = LazyLock::new(|| regex(patterns::PLAIN_HTTP));

/// Which node runs on which host.
pub struct Nodes {
    /// From the Nodes in the input, by their hosts' `NAMESPACE/NAME`.
    by_host: BTreeMap<String, String>,
    taken: BTreeSet<String>,
}

impl Nodes {
    pub fn among<'a>(nodes: impl Iterator<Item = &'a Object>) -> Self {
        let by_host = nodes.filter_map(|node| {
            let id = node.get("spec").get("providerID").text().ok()?;
            let path = id.strip_prefix("baremetalhost:///").or(id.strip_prefix("metal3://"))?;
            Some((path.rsplit_once('/')?.0.to_owned(), node.name.clone()))
        });
        Self { by_host: by_host.collect(), taken: BTreeSet::new() }
    }

    fn stated(&self, host: &Object) -> Option<String> {
        self.by_host.get(&format!("{}/{}", host.namespace.as_ref()?, host.name)).cloned()
    }
}

impl Conversion {
    pub(super) fn add_host(&mut self, host: &Object, nodes: &mut Nodes) -> Result<()> {
        let (spec, bmc) = (host.get("spec"), host.get("spec").get("bmc"));
        let mut skip = |why: &str| {
            self.report.note(host, format!("it is not carried over: {why}"));
            Ok(())
        };
        let text = bmc.get("address").text_or_empty()?;
        if text.is_empty() {
            return skip("it has no BMC address");
        }
        if spec.get("disablePowerOff").flag()? {
            return skip("disablePowerOff forbids what a fence does");
        }
        let address = Address::read(&text, &bmc.get("address"))?;
        let is_ipmi = matches!(address.scheme.as_str(), "ipmi" | "libvirt");
        if !is_ipmi && !REDFISH.fits(&address.scheme) {
            return skip("its BMC speaks neither Redfish nor IPMI; write a FenceDevice with a fence agent");
        }
        let (credentials, is_unverified) =
            (bmc.get("credentialsName").matching(&NAME)?, bmc.get("disableCertificateVerification").flag()?);
        let node = self.node_of(host, nodes)?;

        if address.has_login {
            self.report.note(host, "the credentials in its address are left out");
        }
        if address.has_query {
            self.report.note(host, "the part of its address after the ? is not carried over");
        }
        self.report.note_others(
            host,
            &bmc,
            &["address", "credentialsName", "disableCertificateVerification"],
        )?;
        let secret = self.secrets.name_for(SecretPlan {
            namespace: host.namespace.clone(),
            copies: vec![credentials],
            only: &["username", "password"],
            ..Default::default()
        });
        let reference =
            host.namespace.clone().map(|namespace| HostReference { namespace, name: host.name.clone() });
        let mut device =
            FenceDeviceSpec { node_name: Some(node), bare_metal_host: reference, ..Default::default() };
        if is_ipmi {
            device.ipmi = Some(IpmiSpec {
                address: address.authority(),
                credentials_secret: secret,
                ..Default::default()
            });
        } else {
            let is_plain_http = PLAIN_HTTP.is_match(&address.url());
            let remark = if is_plain_http {
                "its password is sent unencrypted, as before, which needs redfish.insecureSkipVerify: \
                 use HTTPS if the BMC has it"
            } else if is_unverified {
                "its certificate is not verified, as before: pin it with redfish.certSHA256"
            } else {
                "unless a public CA signed its certificate, set redfish.caSecret or redfish.certSHA256"
            };
            self.report.note(host, remark);
            device.redfish = Some(RedfishSpec {
                address: address.url(),
                credentials_secret: secret,
                tls: TlsSpec {
                    insecure_skip_verify: (is_unverified || is_plain_http).then_some(true),
                    ..Default::default()
                },
                ..Default::default()
            });
        }
        self.add_device(host, device);
        Ok(())
    }

    fn node_of(&mut self, host: &Object, nodes: &mut Nodes) -> Result<String> {
        let node = nodes.stated(host).unwrap_or_else(|| {
            let remark =
                "nodeName is taken from the host's own name or hostname: check it, or import the Nodes too";
            self.report.note(host, remark);
            let inspected = host.get("status").get("hardware").get("hostname").matching(&NAME).ok();
            inspected.filter(|name| !name.starts_with("localhost")).unwrap_or_else(|| host.name.clone())
        });
        ensure!(
            nodes.taken.insert(node.clone()),
            "another host is taken for the node {node}; import the Nodes too"
        );
        Ok(node)
    }
}

struct Address<'a> {
    scheme: String,
    has_login: bool,
    has_query: bool,
    host: &'a str,
    port: Option<&'a str>,
    path: &'a str,
}

impl<'a> Address<'a> {
    fn read(text: &'a str, field: &Field<'_>) -> Result<Self> {
        let parts = ADDRESS.captures(text).filter(|_| text.len() <= 1024);
        let parts = parts.ok_or_else(|| field.must_be("SCHEME://HOST[:PORT][/PATH]"))?;
        let part = |name| parts.name(name).map(|found| found.as_str());
        Ok(Self {
            // How a host boots makes no difference to its power.
            scheme: part("scheme").unwrap_or("ipmi").to_ascii_lowercase().replace("-uefihttp", ""),
            has_login: part("login").is_some(),
            has_query: part("query").is_some(),
            host: part("host").unwrap_or_default(),
            port: part("port"),
            path: part("path").unwrap_or_default(),
        })
    }

    fn authority(&self) -> String {
        format!("{}{}", self.host, self.port.map(|port| format!(":{port}")).unwrap_or_default())
    }

    fn url(&self) -> String {
        format!("{}://{}{}", self.scheme, self.authority(), self.path)
    }
}
