//! Reading a check's spec. Its CRD lets some nonsense through.

use fencepost_core::machine::{Criteria, DEFAULT_NODE_STARTUP_TIMEOUT, MaxUnhealthy, Rule};
use fencepost_proto::crd::read_duration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub struct Spec {
    pub selector: Selector,
    pub criteria: Criteria,
    pub max_unhealthy: MaxUnhealthy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    selector: LabelSelector,
    unhealthy_conditions: Vec<RawRule>,
    max_unhealthy: Value,
    node_startup_timeout: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawRule {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    timeout: Option<String>,
}

impl Spec {
    /// The error names the field.
    pub fn read(spec: &Value) -> Result<Self, String> {
        let raw = Option::<RawSpec>::deserialize(spec).map_err(|error| format!("spec: {error}"))?;
        let raw = raw.unwrap_or_default();
        let rule = |RawRule { type_, status, timeout }| {
            let timeout = read_duration("unhealthyConditions.timeout", &timeout)?.unwrap_or_default();
            Ok(Rule { type_, status, timeout })
        };
        let criteria = Criteria {
            conditions: raw.unhealthy_conditions.into_iter().map(rule).collect::<Result<_, String>>()?,
            node_startup_timeout: read_duration("nodeStartupTimeout", &raw.node_startup_timeout)?
                .unwrap_or(DEFAULT_NODE_STARTUP_TIMEOUT),
        };
        let max_unhealthy = match raw.max_unhealthy {
            Value::Null => MaxUnhealthy::default(),
            Value::String(text) => text.parse()?,
            number => number.to_string().parse()?,
        };
        let selector = read_selector(raw.selector).map_err(|problem| format!("selector: {problem}"))?;
        Ok(Self { selector, criteria, max_unhealthy })
    }
}

/// Refuses what Kubernetes refuses. A misspelt key after `NotIn` would otherwise select every Machine.
fn read_selector(selector: LabelSelector) -> Result<Selector, String> {
    for (key, value) in selector.match_labels.iter().flatten() {
        check_label(key, std::slice::from_ref(value))?;
    }
    for requirement in selector.match_expressions.iter().flatten() {
        let (key, operator) = (&requirement.key, requirement.operator.as_str());
        let values = requirement.values.as_deref().unwrap_or_default();
        check_label(key, values)?;
        match (operator, values.is_empty()) {
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
            ("In" | "NotIn", true) => return Err(format!("{key} {operator} needs values")),
            ("Exists" | "DoesNotExist", false) => return Err(format!("{key} {operator} takes no values")),
            _ => return Err(format!("\"{operator:.64}\" is not In, NotIn, Exists or DoesNotExist")),
        }
    }
    Selector::try_from(selector).map_err(|error| error.to_string())
}

fn check_label(key: &str, values: &[String]) -> Result<(), String> {
    let is_word = |text: &str, longest| {
        let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
        text.len() <= longest
            && text.starts_with(is_alphanumeric)
            && text.ends_with(is_alphanumeric)
            && text.chars().all(|c| is_alphanumeric(c) || "-_.".contains(c))
    };
    let is_key = match key.split_once('/') {
        Some((prefix, name)) => is_word(prefix, 253) && is_word(name, 63),
        None => is_word(key, 63),
    };
    if !is_key {
        return Err(format!("\"{key:.320}\" is not a label's key"));
    }
    match values.iter().find(|value| !value.is_empty() && !is_word(value, 63)) {
        Some(value) => Err(format!("\"{value:.64}\" is not a label's value")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_spec_takes_openshifts_defaults_and_both_spellings_of_a_number() {
        let empty = Spec::read(&Value::Null).unwrap();
        assert_eq!(empty.max_unhealthy, MaxUnhealthy::Percent(100));
        assert_eq!(empty.criteria.node_startup_timeout.as_secs(), 600);
        for two in [json!(2), json!("2")] {
            let spec = Spec::read(&json!({"maxUnhealthy": two, "nodeStartupTimeout": "0"})).unwrap();
            assert_eq!(spec.max_unhealthy, MaxUnhealthy::Machines(2));
            assert!(spec.criteria.node_startup_timeout.is_zero());
        }
    }

    #[test]
    fn a_bad_spec_is_refused_with_its_cause() {
        let expression = |key, operator, values: &[&str]| json!({"selector": {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}});
        for (spec, words) in [
            (
                json!({"selector": {"matchLabels": {"bad selector": "''"}}}),
                "\"bad selector\" is not a label's key",
            ),
            (json!({"selector": {"matchLabels": {"role": "a b"}}}), "\"a b\" is not a label's value"),
            (expression("a/b/c", "NotIn", &["x"]), "not a label's key"),
            (expression("role", "NotIn", &[]), "role NotIn needs values"),
            (expression("role", "Exists", &["x"]), "takes no values"),
            (expression("role", "Near", &["x"]), "\"Near\" is not In"),
            (json!({"maxUnhealthy": "half"}), "maxUnhealthy"),
            (json!({"maxUnhealthy": 1.5}), "maxUnhealthy"),
            (json!({"nodeStartupTimeout": "0 or so"}), "nodeStartupTimeout"),
            (json!({"unhealthyConditions": [{"timeout": "-1s"}]}), "unhealthyConditions.timeout"),
            (json!({"unhealthyConditions": 7}), "spec: invalid type"),
        ] {
            let problem = Spec::read(&spec).unwrap_err();
            assert!(problem.contains(words), "{spec}: {problem}");
        }
    }
}
