//! The objects that matter, out of all the documents.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;

use anyhow::Result;
use serde_json::Value;

use super::field::{Field, NAME};
use super::read::Source;
use super::report::Report;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    NodeHealthCheck,
    MachineHealthCheck,
    AgentTemplate,
    SelfTemplate,
    Host,
    /// Read only to learn which host it runs on.
    Node,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "NodeHealthCheck" => Self::NodeHealthCheck,
            "MachineHealthCheck" => Self::MachineHealthCheck,
            "FenceAgentsRemediationTemplate" => Self::AgentTemplate,
            "SelfNodeRemediationTemplate" => Self::SelfTemplate,
            "BareMetalHost" => Self::Host,
            "Node" => Self::Node,
            _ => return None,
        })
    }
}

pub struct Object {
    pub kind: Kind,
    kind_name: String,
    pub namespace: Option<String>,
    pub name: String,
    value: Value,
}

impl Object {
    fn new(kind: Kind, kind_name: &str, value: Value) -> Result<Self> {
        let metadata = Field::root(&value).get("metadata");
        let (namespace, name) =
            (metadata.get("namespace").optional_name()?, metadata.get("name").matching(&NAME)?);
        // Kustomize gives a namespace even to what has none.
        let namespace = namespace.filter(|_| kind != Kind::NodeHealthCheck);
        Ok(Self { kind, kind_name: kind_name.to_owned(), namespace, name, value })
    }

    pub fn get(&self, key: &str) -> Field<'_> {
        Field::root(&self.value).get(key)
    }

    pub fn annotation(&self, key: &str) -> Field<'_> {
        self.get("metadata").get("annotations").get(key)
    }

    /// A file often leaves the namespace to `kubectl apply`.
    pub fn answers_to(&self, namespace: Option<&str>, name: &str) -> bool {
        self.name == name && self.namespace.as_deref().zip(namespace).is_none_or(|(own, asked)| own == asked)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind_name, self.name),
            None => write!(f, "{} {}", self.kind_name, self.name),
        }
    }
}

/// Of two with one name the later counts, as it would if the files were applied.
pub fn gather(sources: &[Source], report: &mut Report) -> Result<Vec<Object>> {
    let (mut objects, mut places) = (Vec::<Object>::new(), BTreeMap::new());
    let mut skipped = BTreeMap::<String, usize>::new();
    for source in sources {
        let mut flat = Vec::new();
        source.documents(report)?.into_iter().for_each(|document| flatten(document, "", &mut flat));
        for (kind_name, value) in flat {
            let Some(kind) = Kind::named(&kind_name) else {
                let is_kind = !kind_name.is_empty() && kind_name.chars().all(|c| c.is_ascii_alphanumeric());
                *skipped.entry(if is_kind { kind_name } else { "with no kind".to_owned() }).or_default() += 1;
                continue;
            };
            match Object::new(kind, &kind_name, value)
                .map(|object| (places.entry(object.to_string()), object))
            {
                Err(error) => report.fail(format!("a {kind_name} in {}", source.name), &error),
                Ok((Entry::Vacant(place), object)) => {
                    place.insert(objects.len());
                    objects.push(object);
                }
                Ok((Entry::Occupied(place), object)) => {
                    if objects[*place.get()].value["spec"] != object.value["spec"] {
                        report.note(&object, "it is given twice, with different specs, and the last counts");
                    }
                    objects[*place.get()] = object;
                }
            }
        }
    }
    if !skipped.is_empty() {
        let counts: Vec<_> = skipped.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        report.note("objects of other kinds are skipped", counts.join(", "));
    }
    Ok(objects)
}

/// The items of a typed list, such as a BareMetalHostList, need not say their kind.
fn flatten(mut value: Value, implied: &str, flat: &mut Vec<(String, Value)>) {
    let kind = value["kind"].as_str().unwrap_or(implied).to_owned();
    match (&mut value, kind.strip_suffix("List")) {
        (Value::Null, _) => {}
        (Value::Array(items), _) => items.drain(..).for_each(|item| flatten(item, implied, flat)),
        (Value::Object(list), Some(of)) => flatten(list.remove("items").unwrap_or_default(), of, flat),
        _ => flat.push((kind, value)),
    }
}
