//! Checks the name of a remediation template, as a user wrote it.

use fencepost_core::repair::TemplateRef;

use super::Error;

/// The kind that is made from the template. Also checks the parts that go into a URL.
pub fn remediation_kind(template: &TemplateRef) -> Result<&str, Error> {
    let TemplateRef { api_version, kind, namespace, name } = template;
    let bad = |problem| Error::bad_template(template, problem);
    let is_name = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
    };
    if !api_version.split_once('/').is_some_and(|(group, version)| is_name(group) && is_name(version)) {
        return Err(bad("its apiVersion must be a group and a version, such as example.com/v1"));
    }
    if !is_name(name) || !namespace.as_deref().is_none_or(is_name) {
        return Err(bad("its name or namespace is not a valid name"));
    }
    let kind = kind.strip_suffix("Template").filter(|kind| !kind.is_empty());
    kind.ok_or_else(|| bad("its kind must end in Template"))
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
            let template = TemplateRef {
                api_version: api_version.into(),
                kind: kind.into(),
                namespace: Some(namespace.into()),
                name: name.into(),
            };
            match (remediation_kind(&template), expected) {
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
                (made, expected) => assert_eq!(made.ok(), expected.ok(), "{template}"),
            }
        }
    }
}
