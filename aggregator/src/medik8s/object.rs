//! A remediation object: how one is made from a template, and what is read from it.

use std::fmt;

use fencepost_core::repair::TemplateRef;
use fencepost_proto::names::sha256_hex;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use serde_json::{Value, json};

use super::{Error, Owner};

const NODE_NAME: &str = "remediation.medik8s.io/node-name";
const TEMPLATE_NAME: &str = "remediation.medik8s.io/template-name";
const MULTIPLE_TEMPLATES: &str = "remediation.medik8s.io/multiple-templates-support";
pub(super) const TIMED_OUT: &str = "remediation.medik8s.io/nhc-timed-out";
/// Says that fencepost made the object, and for whom. An owner reference cannot cross namespaces.
const OWNER: &str = "fencepost.dev/owner";

/// What is to be remediated.
#[derive(Clone, Debug)]
pub enum Subject {
    Node(String),
    /// Remediators find the Machine through an owner reference.
    Machine {
        machine: Owner,
        node: Option<String>,
    },
}

#[derive(Clone, Debug)]
pub struct Remediation {
    pub(super) kind: String,
    pub(super) object: DynamicObject,
}

impl Remediation {
    /// A new object, not yet stored. `source` is the template as the API server holds it.
    pub(super) fn draft(
        resource: &ApiResource,
        namespace: Option<&str>,
        (template, source): (&TemplateRef, &DynamicObject),
        owner: &Owner,
        subject: &Subject,
    ) -> Result<Self, Error> {
        let inner = &source.data["spec"]["template"];
        let spec = match &inner["spec"] {
            spec @ Value::Object(_) => spec.clone(),
            Value::Null if inner.is_object() => json!({}),
            _ => return Err(Error::bad_template(template, "it has no spec.template.spec")),
        };
        let (name, node, machine) = match subject {
            Subject::Node(node) if source.annotations().contains_key(MULTIPLE_TEMPLATES) => {
                (suffixed(node, template, owner), Some(node), None)
            }
            Subject::Node(node) => (node.clone(), Some(node), None),
            Subject::Machine { machine, node } => (machine.name.clone(), node.as_ref(), Some(machine)),
        };
        let mut object = DynamicObject::new(&name, resource).data(json!({"spec": spec}));
        object.metadata.namespace = namespace.map(str::to_owned);
        object.annotations_mut().insert(OWNER.into(), owner.holder());
        object.annotations_mut().insert(TEMPLATE_NAME.into(), template.name.clone());
        object.annotations_mut().extend(node.map(|node| (NODE_NAME.into(), node.clone())));
        let owners = [Some(owner), machine].into_iter().flatten();
        object.owner_references_mut().extend(owners.filter_map(|owner| owner.reference_from(namespace)));
        Ok(Self { kind: resource.kind.clone(), object })
    }

    pub fn name(&self) -> &str {
        self.object.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn node(&self) -> Option<&str> {
        self.annotation(NODE_NAME).filter(|node| !node.is_empty())
    }

    /// By name, as on a Lease, so that an owner that is created again takes up its old work.
    pub fn is_made_for(&self, owner: &Owner) -> bool {
        self.annotation(OWNER) == Some(&owner.holder())
    }

    /// Also true of an object that medik8s made for the same owner.
    pub fn is_owned_by(&self, owner: &Owner) -> bool {
        self.is_made_for(owner)
            || self.object.owner_references().iter().any(|reference| reference.uid == owner.uid)
    }

    /// Deleted, and waiting for its remediator's finalizer.
    pub fn is_deleting(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    /// The remediator's `Succeeded` condition. None while it is absent or Unknown.
    pub fn succeeded(&self) -> Option<bool> {
        self.holds("Succeeded")
    }

    /// The same for any of its conditions.
    pub fn holds(&self, type_: &str) -> Option<bool> {
        let conditions = self.object.data["status"]["conditions"].as_array()?;
        match conditions.iter().find(|condition| condition["type"] == type_)?["status"].as_str()? {
            "True" => Some(true),
            "False" => Some(false),
            _ => None,
        }
    }

    /// Whether it stands for this subject and template, whoever made it.
    pub(super) fn is_for(&self, subject: &Subject, template: &TemplateRef) -> bool {
        match (subject, self.annotation(TEMPLATE_NAME)) {
            (Subject::Machine { machine, .. }, _) => self.name() == machine.name,
            (Subject::Node(node), Some(name)) => name == template.name && self.node() == Some(node.as_str()),
            (Subject::Node(node), None) => self.name() == node,
        }
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        self.object.annotations().get(key).map(String::as_str)
    }
}

impl fmt::Display for Remediation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.object.metadata.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name()),
            None => write!(f, "{} {}", self.kind, self.name()),
        }
    }
}

/// Shaped like a generated name, but the same on every try: a create that timed out may still land.
fn suffixed(node: &str, template: &TemplateRef, owner: &Owner) -> String {
    let hash = sha256_hex(format!("{node}/{}/{}", template.name, owner.uid).as_bytes());
    format!("{}-{}", node[..node.floor_char_boundary(244)].trim_end_matches('.'), &hash[..8])
}

#[cfg(test)]
mod tests;
