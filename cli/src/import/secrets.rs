//! The Secrets that the devices need, and the command that makes each. No value passes through here.
//!
//! Every word that goes into a command has passed as a name, so none needs quoting.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_proto::names::{CA, NAMESPACE};

use super::Names;

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretPlan {
    /// Where the `copies` are; if unknown, kubectl's current namespace.
    pub namespace: Option<String>,
    /// The Secrets to copy from. A later one's key overrides an earlier one's.
    pub copies: Vec<String>,
    /// The keys to copy, if not all.
    pub only: &'static [&'static str],
    /// The keys whose values are written in the original itself, and so must come from files.
    pub files: BTreeSet<String>,
    /// If there are such keys: a name for the Secret, and where their values stand.
    pub written_in: Option<(String, String)>,
}

impl SecretPlan {
    pub fn is_empty(&self) -> bool {
        self.copies.is_empty() && self.files.is_empty()
    }

    fn command(&self, name: &str) -> String {
        let files = String::from_iter(self.files.iter().map(|key| format!(" --from-file={key}")));
        let create = format!("kubectl -n {NAMESPACE} create secret generic {name}{files}");
        if self.copies.is_empty() {
            return create;
        }
        let from = self.namespace.as_ref().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
        let mut get = format!("kubectl{from} get secret {} -o json", self.copies.join(" "));
        let mut data = if self.copies.len() == 1 { ".data" } else { "[.items[].data] | add" }.to_owned();
        data += &match self.only {
            [] => r#" | with_entries(.key |= ltrimstr("--"))"#.to_owned(),
            keys => format!(" | {{{}}}", keys.join(", ")),
        };
        // kubectl reads the files, since jq would replace each byte that is not UTF-8.
        if !files.is_empty() {
            get = format!("({get} && {create} --dry-run=client -o json)");
            data += " | . + input.data";
        }
        let secret =
            format!(r#"{{apiVersion: "v1", kind: "Secret", metadata: {{name: "{name}"}}, data: ({data})}}"#);
        format!("{get} | jq '{secret}' | kubectl -n {NAMESPACE} create -f -")
    }
}

pub struct Secrets {
    made: BTreeMap<SecretPlan, String>,
    names: Names,
}

impl Default for Secrets {
    fn default() -> Self {
        Self { made: BTreeMap::new(), names: Names([CA.to_owned()].into()) }
    }
}

impl Secrets {
    pub fn name_for(&mut self, plan: SecretPlan) -> String {
        let claim = |plan: &SecretPlan| {
            let wanted = plan.written_in.as_ref().map(|(name, _)| name).or(plan.copies.last());
            self.names.claim(wanted.map_or("bmc", String::as_str))
        };
        self.made.entry(plan).or_insert_with_key(claim).clone()
    }

    pub fn instructions(&self) -> impl Iterator<Item = String> {
        self.made.iter().flat_map(|(plan, name)| {
            let files = plan.written_in.as_ref().map(|(_, place)| {
                let files = Vec::from_iter(plan.files.iter().map(String::as_str)).join(", ");
                format!(", with a file for each value that stands in {place} ({files})")
            });
            [
                format!("Create the Secret {name}{}:", files.unwrap_or_default()),
                format!("  {}", plan.command(name)),
            ]
        })
    }
}
