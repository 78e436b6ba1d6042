//! The objects that matter, out of all the documents.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;

use anyhow::{Result, anyhow, ensure};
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
    SelfConfig,
    Host,
    /// Read to learn which host it runs on, and to try selectors and names against.
    Node,
}

const KINDS: [(&str, Kind); 7] = [
    ("NodeHealthCheck", Kind::NodeHealthCheck),
    ("MachineHealthCheck", Kind::MachineHealthCheck),
    ("FenceAgentsRemediationTemplate", Kind::AgentTemplate),
    ("SelfNodeRemediationTemplate", Kind::SelfTemplate),
    ("SelfNodeRemediationConfig", Kind::SelfConfig),
    ("BareMetalHost", Kind::Host),
    ("Node", Kind::Node),
];

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        KINDS.into_iter().find(|(known, _)| *known == name).map(|(_, kind)| kind)
    }

    /// The kind that was meant, if `name` differs from one only in letter case or punctuation.
    pub fn misspelt_as(name: &str) -> Option<&'static str> {
        let letters = name.replace(|c: char| !c.is_ascii_alphanumeric(), "");
        let mut kinds = KINDS.into_iter().map(|(known, _)| known).chain(["List"]);
        kinds.find(|known| *known != name && known.eq_ignore_ascii_case(&letters))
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

    pub fn root(&self) -> Field<'_> {
        Field::root(&self.value)
    }

    pub fn get(&self, key: &str) -> Field<'_> {
        self.root().get(key)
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
            if let Some(meant) = Kind::misspelt_as(&kind_name) {
                report.fail(
                    format!("an object in {}", source.name),
                    &anyhow!("its kind must be spelled {meant}"),
                );
                continue;
            }
            let Some(kind) = Kind::named(&kind_name) else {
                let is_kind = !kind_name.is_empty() && kind_name.chars().all(|c| c.is_ascii_alphanumeric());
                *skipped
                    .entry(if is_kind { kind_name } else { "with no valid kind".to_owned() })
                    .or_default() += 1;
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
    let counts = Vec::from_iter(skipped.iter().map(|(kind, count)| format!("{count} {kind}"))).join(", ");
    let found = if counts.is_empty() { String::new() } else { format!(" (it has {counts})") };
    ensure!(
        !report.failures.is_empty() || objects.iter().any(|object| object.kind != Kind::Node),
        "the input holds no NodeHealthCheck, MachineHealthCheck, FenceAgentsRemediationTemplate, \
         SelfNodeRemediationTemplate, SelfNodeRemediationConfig or BareMetalHost{found}; pass the output of \
         `kubectl get KIND -A -o yaml`"
    );
    if !counts.is_empty() {
        report.note("objects of other kinds are skipped", counts);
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
