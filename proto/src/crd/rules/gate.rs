//! The rules of a NodePolicy's `readinessGate`.

use fencepost_core::gate::{OWN_TAINT, RESERVED_PREFIXES};
use schemars::{Schema, json_schema};

use super::{rule, text};
use crate::crd::patterns::{LABEL_KEY, LONGEST_LABEL_KEY};

const DOMAIN: &str = "[a-z0-9]([-a-z0-9.]*[a-z0-9])?/";
const NAME: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";

pub fn taint_key(schema: &mut Schema) {
    text(LABEL_KEY, LONGEST_LABEL_KEY, "must be a taint's key, with no value or effect")(schema);
    let free = RESERVED_PREFIXES.map(|prefix| format!("!self.startsWith('{prefix}')")).join(" && ");
    let message = format!(
        "must not be a taint of Kubernetes or of fencing: none under {}, except {OWN_TAINT}",
        RESERVED_PREFIXES.join(", ")
    );
    rule(format!("self == '{OWN_TAINT}' || ({free})"), message).add_to(schema);
}

pub fn label(schema: &mut Schema) {
    let pattern = format!("^({DOMAIN})?{NAME}(=({NAME})?)?$");
    text(&pattern, LONGEST_LABEL_KEY + 1 + 63, "must be a label's key, or KEY=VALUE")(schema);
}

pub fn annotation_prefix(schema: &mut Schema) {
    let pattern = format!("^({DOMAIN}|({DOMAIN})?[A-Za-z0-9][-A-Za-z0-9_.]{{0,62}})$");
    text(&pattern, LONGEST_LABEL_KEY, "must be the beginning of an annotation's key")(schema);
}

pub fn namespaces(schema: &mut Schema) {
    let mut item = json_schema!({"type": "string"});
    text("^([*]|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$", 63, "must be the name of a namespace, or *")(&mut item);
    schema.insert("items".into(), item.into());
    schema.insert("maxItems".into(), 64.into());
    rule("size(self) > 0", "must name at least one namespace, or *").add_to(schema);
}
