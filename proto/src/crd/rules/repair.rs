//! The rules of a NodePolicy's triggers and repair steps.

use schemars::Schema;

use super::{rule, text};
use crate::crd::patterns::{LABEL_KEY, LONGEST_LABEL_KEY, NAME, TEMPLATE_KIND};
use crate::names::UNREACHABLE_CONDITION;

pub fn condition_type(schema: &mut Schema) {
    text(LABEL_KEY, LONGEST_LABEL_KEY, "must be the type of a Node condition")(schema);
    // It would keep itself true: a Fence step contains the node.
    rule(format!("self != '{UNREACHABLE_CONDITION}'"), "must not be fencepost's own condition")
        .add_to(schema);
}

pub fn condition_status(schema: &mut Schema) {
    text("^(True|False|Unknown)$", 16, r#"must be "True", "False" or "Unknown""#)(schema);
}

pub fn conditions(schema: &mut Schema) {
    let once = "self.all(a, self.exists_one(b, a.type == b.type && a.status == b.status))";
    rule(once, "must not repeat a type with the same status").add_to(schema);
}

pub fn annotation(schema: &mut Schema) {
    text(LABEL_KEY, LONGEST_LABEL_KEY, "must be an annotation key")(schema);
}

pub fn heartbeats(schema: &mut Schema) {
    rule("self.all(a, self.exists_one(b, a.annotation == b.annotation))", "must not repeat an annotation")
        .add_to(schema);
}

pub fn step(schema: &mut Schema) {
    let has_template = "(self.action == 'Template') == has(self.template)";
    rule(has_template, "a Template step needs one, and no other takes one").at(".template").add_to(schema);
    let is_untimed = "self.action != 'Fence' || !has(self.timeout)";
    rule(is_untimed, "a Fence step has none: it tries until it has a proof").at(".timeout").add_to(schema);
    for option in ["deleteUnmanagedPods", "deleteEmptyDirData"] {
        rule(format!("self.action == 'Drain' || !has(self.{option})"), "only a Drain step takes it")
            .at(&format!(".{option}"))
            .add_to(schema);
    }
}

pub fn steps(schema: &mut Schema) {
    rule("size(self) > 0", "must have at least one step").add_to(schema);
    let is_last = "!self.exists(a, a.action == 'Fence') \
        || (self.exists_one(a, a.action == 'Fence') && self[size(self) - 1].action == 'Fence')";
    rule(is_last, "Fence must come last").add_to(schema);
    let unique =
        "self.all(a, !has(a.template) || self.exists_one(b, has(b.template) && a.template == b.template))";
    rule(unique, "must not repeat a template").add_to(schema);
}

pub fn api_version(schema: &mut Schema) {
    text(&format!("^{NAME}/[a-z0-9]+$"), 317, "must be a group and a version, such as example.com/v1")(
        schema,
    );
}

pub fn template_kind(schema: &mut Schema) {
    text(TEMPLATE_KIND, 63, "must be a kind that ends in Template")(schema);
}

pub fn object_name(schema: &mut Schema) {
    text(&format!("^{NAME}$"), 253, "must be a valid name")(schema);
}
