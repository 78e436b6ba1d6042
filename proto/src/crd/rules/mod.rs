//! What the API server checks, as schemas and CEL. Its message starts with the path of the field, so a rule on
//! one field says only what the value must be.

pub mod device;
pub mod gate;
pub mod policy;
pub mod repair;
pub mod selector;
pub mod watchdog;
pub mod workloads;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::ValidationRule;
use schemars::Schema;
use schemars::transform::Transform;
use serde_json::{Value, json};

use super::patterns::DURATION;

const VALIDATIONS: &str = "x-kubernetes-validations";

/// A CEL rule. As a `transform`, it adds itself to a schema.
pub struct Rule(ValidationRule);

pub fn rule(rule: impl Into<String>, message: impl Into<String>) -> Rule {
    Rule(ValidationRule { rule: rule.into(), message: Some(message.into()), ..ValidationRule::default() })
}

impl Rule {
    /// Blames a field below the one that carries the rule.
    fn at(self, path: &str) -> Self {
        Self(ValidationRule { field_path: Some(path.to_owned()), ..self.0 })
    }

    fn add_to(&self, schema: &mut Schema) {
        if let Value::Array(rules) = schema.ensure_object().entry(VALIDATIONS).or_insert(json!([])) {
            rules.push(json!(self.0));
        }
    }
}

impl Transform for Rule {
    fn transform(&mut self, schema: &mut Schema) {
        self.add_to(schema);
    }
}

impl From<Rule> for ValidationRule {
    fn from(rule: Rule) -> Self {
        rule.0
    }
}

/// Refuses a map that has an entry for which `is_bad`, an expression in `key`, holds, and names the key.
fn no_entry(is_bad: &str, problem: &str) -> Rule {
    let Rule(plain) = rule(format!("!self.exists(key, {is_bad})"), format!("an entry {problem}"));
    // The API server cannot bound the cost of `+` on a key, but it can that of `format`.
    let by_name = format!(r#"'"%s" {problem}'.format([self.filter(key, {is_bad})[0]])"#);
    Rule(ValidationRule { message_expression: Some(by_name), ..plain })
}

/// Refuses an object that has a field which its schema does not name. By default the API server drops such a
/// field, and a selector that has lost its terms selects everything.
///
/// A rule cannot read an unknown field, but `size` counts it, provided that the API server has kept it.
pub fn no_unknown_fields(schema: &mut Schema) {
    let properties = schema.get("properties").and_then(Value::as_object);
    let mut fields: Vec<_> =
        properties.into_iter().flat_map(|properties| properties.keys().cloned()).collect();
    fields.sort();
    let present: Vec<_> = fields.iter().map(|field| format!("has(self.{field})")).collect();
    schema.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    let is_known = format!("size(dyn(self)) == [{}].filter(isSet, isSet).size()", present.join(", "));
    rule(is_known, format!("must have no other fields than {}", fields.join(", "))).add_to(schema);
}

/// Text that matches `pattern`. A schema's own `pattern` would show the user only the expression.
pub fn text(pattern: &str, longest: u32, message: &str) -> impl FnMut(&mut Schema) + use<> {
    let matches = rule(format!("self.matches(r'{pattern}')"), message);
    move |schema| {
        schema.insert("maxLength".into(), longest.into());
        matches.add_to(schema);
    }
}

pub fn duration(least: &str, most: &str) -> impl FnMut(&mut Schema) + use<> {
    let within = rule(
        format!(
            "self.matches('{DURATION}') && duration(self) >= duration('{least}') \
             && duration(self) <= duration('{most}')"
        ),
        format!("must be a duration from {least} to {most}, spelled like 500ms, 90s or 1m30s"),
    );
    move |schema| {
        schema.insert("maxLength".into(), 32.into());
        within.add_to(schema);
    }
}

pub fn node_name(schema: &mut Schema) {
    text("^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", 253, "must be the name of a Node")(schema);
}
