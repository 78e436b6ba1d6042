//! Self Node Remediation's template and configuration. No object comes of them: the method Watchdog does their work.

use anyhow::Result;

use super::Conversion;
use super::field::{TextRule, regex};
use super::object::Object;

static DEVICE: TextRule = TextRule::new("a path", 255, || regex("^(/[-A-Za-z0-9._]+)+$"));

pub const NO_STRATEGY: &str = "a release both deletes the pods and sets the out-of-service taint";
const CONFIG_NAME: &str = "self-node-remediation-config";

/// Fields of the configuration, and what takes their place.
const REPLACED: [(&[&str], &str); 6] = [
    (
        &["safeTimeToAssumeNodeRebootedSeconds"],
        "fencepost works that time out from timing.watchdogLease and timing.watchdogTimeout",
    ),
    (
        &[
            "apiCheckInterval",
            "apiServerTimeout",
            "maxApiErrorThreshold",
            "peerApiServerTimeout",
            "peerDialTimeout",
            "peerRequestTimeout",
            "peerUpdateInterval",
            "minPeersForRemediation",
            "endpointHealthCheckUrl",
        ],
        "a node is reset once neither the leader nor its peers have answered it for timing.watchdogLease",
    ),
    (
        &["isSoftwareRebootEnabled"],
        "there is no software reboot, so a node with no watchdog needs a FenceDevice",
    ),
    (&["hostPort"], "the chart's value ports has fencepost's own"),
    (&["customDsTolerations"], "fencepost's agents tolerate every taint"),
    (&["customDsNodeSelectorRequirements"], "put them in the chart's agent.affinity"),
];

impl Conversion {
    pub(super) fn note_self_template(&mut self, template: &Object) -> Result<()> {
        if self.users_of(template).next().is_none() {
            let remark =
                "no imported check names it: list Watchdog in fencing.methods of a policy to do its work";
            self.report.note(template, remark);
        }
        let spec = template.get("spec");
        if spec.get("template").get("spec").get("remediationStrategy").given().is_some() {
            self.report.note(template, format!("there is no remediationStrategy: {NO_STRATEGY}"));
        }
        self.report.note_others(template, &spec, &["template.spec.remediationStrategy"])
    }

    pub(super) fn note_self_config(&mut self, config: &Object) -> Result<()> {
        if config.name != CONFIG_NAME {
            let remark =
                format!("it is not carried over: the operator reads only the one named {CONFIG_NAME}");
            self.report.note(config, remark);
            return Ok(());
        }
        let spec = config.get("spec");
        let path = spec.get("watchdogFilePath");
        let device =
            if path.text_or_empty()?.is_empty() { "/dev/watchdog".into() } else { path.matching(&DEVICE)? };
        let remark =
            format!("set the chart's watchdog.device={device} once Self Node Remediation no longer uses it");
        self.report.note(config, remark);

        let mut known = vec!["watchdogFilePath"];
        for (fields, instead) in REPLACED {
            known.extend(fields);
            // It is on unless it is turned off, and then nothing is lost.
            let is_set = |field: &&str| match (*field, spec.get(field)) {
                ("isSoftwareRebootEnabled", flag) => flag.given().is_none() || flag.flag().unwrap_or(true),
                (_, other) => other.given().is_some(),
            };
            let set = Vec::from_iter(fields.iter().copied().filter(is_set));
            if !set.is_empty() {
                let verb = if set.len() == 1 { "is" } else { "are" };
                self.report.note(config, format!("{} {verb} not carried over: {instead}", set.join(", ")));
            }
        }
        self.report.note_others(config, &spec, &known)
    }
}
