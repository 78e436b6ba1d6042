//! The name of a remediation template, as a user wrote it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Error;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    pub api_version: String,
    pub kind: String,
    /// Ignored if the kind is cluster-scoped.
    pub namespace: Option<String>,
    pub name: String,
}

impl Template {
    /// The kind that is made from it. Also checks the parts that go into a URL.
    pub(super) fn remediation_kind(&self) -> Result<&str, Error> {
        let is_name = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
        };
        if !self
            .api_version
            .split_once('/')
            .is_some_and(|(group, version)| is_name(group) && is_name(version))
        {
            return Err(self.bad("its apiVersion must be a group and a version, such as example.com/v1"));
        }
        if !is_name(&self.name) || !self.namespace.as_deref().is_none_or(is_name) {
            return Err(self.bad("its name or namespace is not a valid name"));
        }
        let kind = self.kind.strip_suffix("Template").filter(|kind| !kind.is_empty());
        kind.ok_or_else(|| self.bad("its kind must end in Template"))
    }

    pub(super) fn bad(&self, problem: &'static str) -> Error {
        Error::BadTemplate { template: self.to_string(), problem }
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_reference_is_refused_with_its_fault() {
        for (api_version, kind, namespace, name, expected) in [
            ("example.com/v1", "RebootTemplate", "ops", "hard", Ok("Reboot")),
            ("example.com/v1", "Reboot", "ops", "hard", Err("must end in Template")),
            ("example.com/v1", "Template", "ops", "hard", Err("must end in Template")),
            ("v1", "PodTemplate", "ops", "hard", Err("apiVersion")),
            ("example.com/v1/x", "RebootTemplate", "ops", "hard", Err("apiVersion")),
            ("example.com/v1", "RebootTemplate", "ops", "", Err("valid name")),
            ("example.com/v1", "RebootTemplate", "..", "hard", Err("valid name")),
            ("example.com/v1", "RebootTemplate", "ops", "a?b", Err("valid name")),
        ] {
            let template = Template {
                api_version: api_version.into(),
                kind: kind.into(),
                namespace: Some(namespace.into()),
                name: name.into(),
            };
            match (template.remediation_kind(), expected) {
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
                (made, expected) => assert_eq!(made.ok(), expected.ok(), "{template}"),
            }
        }
    }
}
