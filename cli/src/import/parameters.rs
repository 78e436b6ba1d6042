//! The parameters of a FenceAgentsRemediationTemplate. They are command-line options there, and lines of standard
//! input here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use fencepost_proto::core::fence_agent;
use fencepost_proto::crd::patterns;
use regex::{NoExpand, Regex};

use super::field::{Field, NAME, regex};
use super::object::Object;
use super::report::Report;

pub const PLACEHOLDER: &str = "${nodeName}";
static NODE_NAME: LazyLock<Regex> = LazyLock::new(|| regex(r"\{\{(- )? *\.NodeName *( -)?\}\}"));

/// The letters that mean the same to every agent.
const SHORT_OPTIONS: [(&str, &str); 8] = [
    ("-a", "ip"),
    ("-l", "username"),
    ("-n", "plug"),
    ("-o", "action"),
    ("-p", "password"),
    ("-u", "ipport"),
    ("-x", "ssh"),
    ("-z", "ssl"),
];
/// Those that the API server refuses, and more: to move a harmless one into the Secret costs little.
static SECRET_NAME: LazyLock<Regex> =
    LazyLock::new(|| regex(&format!("{}|pass|key|credential", patterns::SECRET_PARAMETER)));

/// By name, without the dashes.
type Values = BTreeMap<String, String>;

pub struct Parameters {
    shared: Values,
    by_node: BTreeMap<String, Values>,
}

/// One device's parameters.
#[derive(Default)]
pub struct Sorted {
    pub plain: Values,
    /// Only the names of those that belong in a Secret.
    pub secret: BTreeSet<String>,
    /// Some of those are this node's own.
    pub has_own_secret: bool,
}

impl Parameters {
    pub fn read(template: &Object) -> Result<Self> {
        let spec = template.get("spec").get("template").get("spec");
        let (mut shared, mut by_node) = (Values::new(), BTreeMap::<_, Values>::new());
        for (key, field) in spec.get("sharedparameters").entries()? {
            let (name, value) = option(key, &field, &field)?;
            let value = NODE_NAME.replace_all(&value, NoExpand(PLACEHOLDER)).into_owned();
            ensure!(
                is_secret(&name, &value) || !value.contains("{{"),
                "{field} holds a template other than {{{{.NodeName}}}}"
            );
            shared.insert(name, value);
        }
        for (key, nodes) in spec.get("nodeparameters").entries()? {
            for (node, field) in nodes.entries()? {
                ensure!(NAME.fits(node), "the keys of {nodes} must be the names of nodes");
                by_node.entry(node.to_owned()).or_default().extend([option(key, &nodes, &field)?]);
            }
        }
        Ok(Self { shared, by_node })
    }

    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.by_node.keys().map(String::as_str)
    }

    pub fn has_own(&self, node: Option<&str>, name: &str) -> bool {
        node.and_then(|node| self.by_node.get(node)).is_some_and(|own| own.contains_key(name))
    }

    /// The shared parameters are enough to tell one node from another.
    pub fn fit_any_node(&self) -> bool {
        self.shared.iter().any(|(name, value)| {
            value.contains(PLACEHOLDER)
                && !is_secret(name, value)
                && fence_agent::forbidden(name, value).is_none()
        })
    }

    /// A policy has one setting for all its nodes, and to leave a node off is the safer one.
    pub fn stay_off(&self) -> bool {
        self.actions().contains("off")
    }

    /// The action of each node that has parameters of its own, and the shared one. By default it is a reboot.
    pub fn actions(&self) -> BTreeSet<String> {
        let shared = self.shared.get("action");
        let actions = self.by_node.values().map(|own| own.get("action").or(shared)).chain(shared.map(Some));
        actions.map(|action| action.map_or("reboot".to_owned(), |it| it.to_ascii_lowercase())).collect()
    }

    /// For one node, or with the placeholder left in for any.
    pub fn sorted(&self, node: Option<&str>, template: &Object, report: &mut Report) -> Result<Sorted> {
        let own = node.and_then(|node| self.by_node.get(node));
        let all: BTreeMap<_, _> = self.shared.iter().chain(own.into_iter().flatten()).collect();
        let mut sorted = Sorted::default();
        for (name, value) in all.into_iter().filter(|(name, _)| *name != "action") {
            if let Some(why) = fence_agent::forbidden(name, value) {
                let why = why.trim_end_matches("; remove it");
                report.note(template, format!("the parameter {name} is not carried over: {why}"));
            } else if name.contains('.') {
                report.note(
                    template,
                    format!("the parameter {name} is not carried over: put it in the device's Secret"),
                );
            } else if is_secret(name, value) {
                sorted.secret.insert(name.clone());
                sorted.has_own_secret |=
                    own.is_some_and(|own| own.contains_key(name)) || value.contains(PLACEHOLDER);
            } else if let Some(why) = fence_agent::malformed(name, value) {
                // Without it, the device might switch another machine.
                bail!("the parameter {name} cannot be passed on: {why}");
            } else {
                let value = node.map_or_else(|| value.clone(), |node| value.replace(PLACEHOLDER, node));
                let is_plain = value.len() <= 4096 && !value.replace(PLACEHOLDER, "").contains("${");
                ensure!(
                    is_plain,
                    "the parameter {name} is too long, or holds a variable that was not filled in"
                );
                sorted.plain.insert(name.clone(), value);
            }
        }
        ensure!(sorted.plain.len() <= 64, "it has more than 64 parameters");
        Ok(sorted)
    }
}

/// The name and the value on standard input, where a switch is `1`.
fn option(key: &str, place: &Field<'_>, value: &Field<'_>) -> Result<(String, String)> {
    let (key, joined) = key.split_once('=').unwrap_or((key, ""));
    let name = match key.strip_prefix("--") {
        None if key.starts_with('-') => {
            SHORT_OPTIONS.iter().find(|(short, _)| *short == key).map(|(_, long)| *long)
        }
        long => long.or(Some(key)),
    };
    let name = name.filter(|name| name.len() <= 64 && fence_agent::malformed(name, "").is_none());
    let name =
        name.with_context(|| format!("{place} must be a long option, such as --ip"))?.replace('-', "_");
    // A password's value is never used, so it may be of any YAML type.
    let value =
        if is_secret(&name, "") { value.text().unwrap_or_default() } else { value.text_or_empty()? };
    let value = [&value, joined, "1"].into_iter().find(|value| !value.is_empty()).unwrap_or_default();
    Ok((name, value.to_owned()))
}

fn is_secret(name: &str, value: &str) -> bool {
    // As in https://user:password@host
    let has_login = value.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'));
    fence_agent::is_secret(name) || SECRET_NAME.is_match(&fence_agent::option(name)) || has_login
}
