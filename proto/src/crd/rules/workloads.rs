//! The rules of a NodePolicy's `patroni`.

use schemars::{Schema, json_schema};

use super::{rule, text};

pub fn namespaces(schema: &mut Schema) {
    let mut item = json_schema!({"type": "string"});
    text("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", 63, "must be the name of a namespace")(&mut item);
    schema.insert("items".into(), item.into());
    schema.insert("maxItems".into(), 256.into());
    rule("size(self) > 0", "must name at least one namespace").add_to(schema);
}

pub fn secret_name(schema: &mut Schema) {
    text("^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", 253, "must be the name of a Secret")(schema);
}

pub fn server_name(schema: &mut Schema) {
    let message = "must be a DNS name, which may hold ${pod}, ${namespace} or ${cluster}";
    text("^([-a-z0-9.]|[$][{](pod|namespace|cluster)[}])+$", 253, message)(schema);
}

pub fn patroni(schema: &mut Schema) {
    let not_both = "!has(self.tls) || !has(self.insecurePlainHTTP) || !self.insecurePlainHTTP";
    rule(not_both, "set at most one of tls and insecurePlainHTTP").add_to(schema);
}
