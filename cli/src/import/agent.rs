//! A FenceAgentsRemediationTemplate becomes a FenceDevice for each node that it names, or one for all.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;
use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_proto::core::fence_agent;
use fencepost_proto::crd::{AgentSpec, FenceDeviceSpec, IpmiSpec, patterns};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::Conversion;
use super::field::{NAME, TextRule, regex};
use super::object::Object;
use super::parameters::Parameters;
use super::secrets::SecretPlan;
use super::self_remediation::NO_STRATEGY;

static AGENT: TextRule = TextRule::new("the name of a fence agent", 64, || regex(patterns::AGENT));
static HOST: TextRule =
    TextRule::new("a host", 253, || regex(r"^([A-Za-z0-9]|\$\{nodeName\})([-A-Za-z0-9._]|\$\{nodeName\})*$"));

const CARRIED: [&str; 6] =
    ["agent", "sharedparameters", "nodeparameters", "sharedSecretName", "nodeSecretNames", "timeout"];
/// `ipmi` does without these parameters.
const IMMATERIAL: [&str; 6] =
    ["privlvl", "verbose", "power_wait", "power_timeout", "login_timeout", "retry_on"];
const DEFAULT_TIMEOUT: &str = "60s";

impl Conversion {
    pub(super) fn add_agent_template(&mut self, template: &Object) -> Result<()> {
        let spec = template.get("spec").get("template").get("spec");
        let name = spec.get("agent").matching(&AGENT)?;
        if !fence_agent::switches_power(&name) {
            self.report.note(
                template,
                format!("it is not carried over: {name} can say Off of a machine that still runs"),
            );
            return Ok(());
        }
        if fence_agent::may_meet_suspension(&name) {
            self.report.note(template, format!(
                "its devices are not used as they are: {name} cannot tell a power-off from a suspension. Use proxmox, vsphere \
                 or ec2, or set agent.trustPowerOff if the machines are never suspended"
            ));
        }
        self.note_ignored_fields(template)?;
        let timeout = match spec.get("timeout").given() {
            Some(timeout) => {
                self.report.bounded(template, timeout, Duration::from_secs(1)..=Duration::from_mins(10))?
            }
            None => DEFAULT_TIMEOUT.to_owned(),
        };
        let (parameters, shared_secret) =
            (Parameters::read(template)?, spec.get("sharedSecretName").optional_name()?);
        self.note_actions(template, &parameters);
        let mut node_secrets = BTreeMap::new();
        for (node, secret) in spec.get("nodeSecretNames").entries()? {
            ensure!(NAME.fits(node), "the keys of nodeSecretNames must be the names of nodes");
            node_secrets.insert(node, secret.matching(&NAME)?);
        }

        let mut nodes: BTreeSet<_> =
            parameters.nodes().chain(node_secrets.keys().copied()).map(Some).collect();
        if nodes.is_empty() {
            ensure!(
                parameters.fit_any_node(),
                "it names no node, and no plain parameter holds {{{{.NodeName}}}}"
            );
            nodes.insert(None);
        } else if parameters.fit_any_node() {
            self.report.note(template, "only the nodes that it names get a FenceDevice");
        }
        // All or none, so nothing is added until each node's parameters have passed.
        let sorted =
            nodes.into_iter().map(|node| Ok((node, parameters.sorted(node, template, &mut self.report)?)));
        for (node, mut sorted) in sorted.collect::<Result<Vec<_>>>()? {
            if fence_agent::speaks_ipmi(&name) && sorted.plain.remove("username").is_some() {
                sorted.secret.insert("username".to_owned());
                sorted.has_own_secret |= parameters.has_own(node, "username");
            }
            let has_usual_keys = sorted.secret.iter().all(|key| key == "username" || key == "password");
            if shared_secret.is_none() && sorted.secret.is_empty() {
                let remark = "it names no shared Secret: if it relies on fence-agents-credentials-shared, set sharedSecretName";
                self.report.note(template, remark);
            }
            if sorted.has_own_secret && node.is_none() {
                self.report.note(template, "a Secret holds no placeholder: put ${nodeName} in parametersSecret, and make one for each node");
            }
            let plan = SecretPlan {
                namespace: template.namespace.clone(),
                copies: shared_secret
                    .iter()
                    .chain(node.and_then(|node| node_secrets.get(node)))
                    .cloned()
                    .collect(),
                only: &[],
                written_in: (!sorted.secret.is_empty()).then(|| {
                    match node.filter(|_| sorted.has_own_secret) {
                        Some(node) => (node.to_owned(), format!("{template}, for {node}")),
                        None => (template.name.clone(), template.to_string()),
                    }
                }),
                files: sorted.secret,
            };
            let agent = AgentSpec {
                name: name.clone(),
                parameters: sorted.plain,
                parameters_secret: (!plan.is_empty()).then(|| self.secrets.name_for(plan)),
                timeout: Some(timeout.clone()),
                off_is_stopped: None,
                trust_power_off: None,
            };
            let ipmi = as_ipmi(&agent).filter(|_| has_usual_keys);
            if ipmi.is_some() {
                self.report.note(
                    template,
                    "it becomes ipmi, which reads only the keys username and password of its Secret",
                );
                let dropped =
                    agent.parameters.keys().filter(|key| IMMATERIAL.contains(&&*fence_agent::option(key)));
                let timeout = spec.get("timeout").given().map(ToString::to_string);
                for what in dropped.map(|key| format!("the parameter {key}")).chain(timeout) {
                    self.report
                        .note(template, format!("{what} is not carried over: ipmi has no such setting"));
                }
            }
            let device = FenceDeviceSpec {
                node_name: node.map(str::to_owned),
                node_selector: node.is_none().then(|| self.selector_for(template)),
                agent: ipmi.is_none().then_some(agent),
                ipmi,
                ..Default::default()
            };
            self.add_device(template, device);
        }
        Ok(())
    }

    /// The selectors of the checks that name the template, with the place of each among all their steps.
    pub(super) fn users_of(
        &self,
        template: &Object,
    ) -> impl Iterator<Item = (usize, &Option<LabelSelector>)> {
        let label = template.to_string();
        let all = self.named_templates.iter().enumerate();
        all.filter(move |(_, (named, _))| *named == label).map(|(at, (_, selector))| (at, selector))
    }

    fn selector_for(&mut self, template: &Object) -> LabelSelector {
        let selectors: Vec<_> = self.users_of(template).map(|(_, selector)| selector.clone()).collect();
        match selectors.split_first() {
            Some((Some(first), others)) if others.iter().all(|other| other.as_ref() == Some(first)) => {
                first.clone()
            }
            _ => {
                self.report
                    .note(template, "its FenceDevice selects every node: narrow its nodeSelector if need be");
                LabelSelector::default()
            }
        }
    }

    /// `off` is kept only by the policy of a check that names the template.
    fn note_actions(&mut self, template: &Object, parameters: &Parameters) {
        let actions = parameters.actions();
        if actions.iter().any(|action| action != "off" && action != "reboot") {
            self.report.note(template, "--action is neither reboot nor off, and is not carried over");
        }
        if parameters.stay_off() && self.users_of(template).next().is_none() {
            let remark = "--action off is not carried over, as no imported check names the template: set \
                          fencing.afterRelease: StayOff in the policy of its nodes";
            self.report.note(template, remark);
        } else if parameters.stay_off() && actions.len() > 1 {
            self.report
                .note(template, "--action is off for only some nodes, but the policy leaves all of them off");
        }
    }

    fn note_ignored_fields(&mut self, template: &Object) -> Result<()> {
        let spec = template.get("spec").get("template").get("spec");
        let replaced = [
            (&["retrycount", "retryinterval"][..], "a fence tries until it has a proof"),
            (&["remediationStrategy"], NO_STRATEGY),
        ];
        let mut known = CARRIED.to_vec();
        for (fields, why) in replaced {
            known.extend(fields);
            if fields.iter().any(|field| spec.get(field).given().is_some()) {
                self.report.note(template, format!("there is no {}: {why}", fields.join(" or ")));
            }
        }
        self.report.note_others(template, &template.get("spec"), &["template.spec"])?;
        self.report.note_others(template, &spec, &known)
    }
}

/// `None` if the agent speaks IPMI 1.5, has no address in the clear, or has a parameter that `ipmi` could not honour.
fn as_ipmi(agent: &AgentSpec) -> Option<IpmiSpec> {
    let (mut host, mut port, mut cipher_suite) = (None, String::new(), None);
    for (key, value) in &agent.parameters {
        match fence_agent::option(key).as_str() {
            "ip" if value.parse::<Ipv6Addr>().is_ok() => host = Some(format!("[{value}]")),
            "ip" if HOST.fits(value) => host = Some(value.clone()),
            "ipport" => port = format!(":{}", value.parse::<u16>().ok()?),
            "cipher" => cipher_suite = Some(value.parse().ok().filter(|suite| [3, 17].contains(suite))?),
            "method" | "lanplus" => {}
            option if IMMATERIAL.contains(&option) => {}
            _ => return None,
        }
    }
    let speaks_ipmi_2 =
        fence_agent::speaks_ipmi_2(&agent.name, agent.parameters.get("lanplus").map(String::as_str));
    let credentials_secret = agent.parameters_secret.clone().filter(|_| speaks_ipmi_2)?;
    Some(IpmiSpec { address: host? + &port, credentials_secret, cipher_suite, ..Default::default() })
}
