//! A check's selector, as a selector of Nodes.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use fencepost_proto::crd::patterns;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::{Selector, SelectorExt};

use super::field::{Field, LABEL_KEY, TextRule, regex};
use super::layout::{Api, Check, Setting};
use super::object::Object;
use super::report::Report;

static LABEL_VALUE: TextRule = TextRule::new("a valid label value", 63, || regex(patterns::LABEL_VALUE));
static OPERATOR: TextRule =
    TextRule::new("In, NotIn, Exists or DoesNotExist", 16, || regex("^(In|NotIn|Exists|DoesNotExist)$"));

const MACHINE_ROLES: [&str; 2] =
    ["machine.openshift.io/cluster-api-machine-role", "machine.openshift.io/cluster-api-machine-type"];
const MACHINE_SET: &str = "machine.openshift.io/cluster-api-machineset";
const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
const FROM_CLUSTER_CLASS: &str = "topology.cluster.x-k8s.io/owned";
/// OpenShift and Cluster API put these on the Node too.
const INTERRUPTIBLE: [&str; 2] =
    ["machine.openshift.io/interruptible-instance", "cluster.x-k8s.io/interruptible"];
/// Cluster API copies a Machine's labels in these domains to its Node.
static COPIED: TextRule = TextRule::new("a copied label", usize::MAX, || {
    regex(r"^(node-role\.kubernetes\.io|(.+\.)?(node-restriction\.kubernetes\.io|node\.cluster\.x-k8s\.io))/")
});
const MOST_TERMS: usize = 64;

/// `None` selects every node.
pub fn nodes_of(check: &Check, report: &mut Report) -> Result<Option<LabelSelector>> {
    let (field, api, check) = (check.get(Setting::Selector), check.api, check.object);
    let (mut labels, mut terms) = read(&field)?;
    for expression in field.get("matchExpressions").items()? {
        report.note_others(check, &expression, &["key", "operator", "values"])?;
    }
    if api != Api::Medik8s {
        // Without these it selects the same Machines: a check sees one cluster, which has one control plane.
        if api.is_cluster_api() {
            labels.remove(CLUSTER_NAME);
            if labels.contains_key(CONTROL_PLANE) {
                labels.remove(FROM_CLUSTER_CLASS);
            }
        }
        let roles =
            labels.extract_if(.., |key, _| MACHINE_ROLES.contains(&key.as_str()) || key == CONTROL_PLANE);
        terms.extend(roles.map(|(key, role)| term(&key, "In", vec![role])));
        let mut kept: Vec<_> = labels.keys().cloned().collect();
        for old in std::mem::take(&mut terms) {
            for new in for_nodes(&old).unwrap_or_else(|| {
                kept.push(old.key.clone());
                vec![old]
            }) {
                terms.extend((!terms.contains(&new)).then_some(new));
            }
        }
        report.note(check, "it selects Machines, and the policy selects Nodes: check its nodeSelector");
        let is_on_node =
            |key: &str| INTERRUPTIBLE.contains(&key) || (api.is_cluster_api() && COPIED.fits(key));
        for key in kept.iter().filter(|key| !is_on_node(key)) {
            let remark = format!(
                "the selector keeps the Machines' label {key}, which Nodes lack: put it on their Nodes"
            );
            report.note(check, remark);
        }
    }
    field.at_most(labels.len().max(terms.len()), MOST_TERMS)?;
    let selector = LabelSelector {
        match_labels: Some(labels).filter(|labels| !labels.is_empty()),
        match_expressions: Some(terms).filter(|terms| !terms.is_empty()),
    };
    if selector == LabelSelector::default() {
        report
            .note(check, "its selector is empty, so the policy governs every node, the control plane's too");
        return Ok(None);
    }
    Ok(Some(selector))
}

pub fn labels_of(node: &Object) -> BTreeMap<String, String> {
    let labels = node.get("metadata").get("labels").entries().unwrap_or_default();
    labels
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.text_or_empty().unwrap_or_default()))
        .collect()
}

pub fn selects_any<'a>(
    selector: Option<&LabelSelector>,
    mut nodes: impl Iterator<Item = &'a BTreeMap<String, String>>,
) -> bool {
    Selector::try_from(selector.cloned().unwrap_or_default())
        .is_ok_and(|selector| nodes.any(|labels| selector.matches(labels)))
}

fn read(selector: &Field<'_>) -> Result<(BTreeMap<String, String>, Vec<LabelSelectorRequirement>)> {
    // To pass over a misspelt part would select more nodes.
    if let Some(other) = selector.others(&["matchLabels", "matchExpressions"])?.first() {
        bail!("{other} is no part of a selector");
    }
    let (mut labels, mut terms) = (BTreeMap::new(), Vec::new());
    for (key, value) in selector.get("matchLabels").entries()? {
        ensure!(LABEL_KEY.fits(key), "{value} is not a label key");
        let value = value.given().map(|value| value.matching(&LABEL_VALUE)).transpose()?;
        labels.insert(key.to_owned(), value.unwrap_or_default());
    }
    for expression in selector.get("matchExpressions").items()? {
        let (operator, list) = (expression.get("operator").matching(&OPERATOR)?, expression.get("values"));
        let values =
            list.items()?.iter().map(|value| value.matching(&LABEL_VALUE)).collect::<Result<Vec<_>>>()?;
        list.at_most(values.len(), 5000)?;
        ensure!(
            operator.ends_with("In") != values.is_empty(),
            "{list} must be set for In and NotIn, and for no other"
        );
        terms.push(term(&expression.get("key").matching(&LABEL_KEY)?, &operator, values));
    }
    Ok((labels, terms))
}

/// A role is a value on a Machine and a key on a Node, so a choice between roles cannot be said.
fn for_nodes(old: &LabelSelectorRequirement) -> Option<Vec<LabelSelectorRequirement>> {
    let role = |name: &str, operator| {
        let key = format!("node-role.kubernetes.io/{name}");
        LABEL_KEY.fits(&key).then(|| term(&key, operator, Vec::new()))
    };
    let is_role = MACHINE_ROLES.contains(&old.key.as_str());
    match (old.operator.as_str(), old.values.as_deref().unwrap_or_default()) {
        ("In", [name]) if is_role => Some(vec![role(name, "Exists")?]),
        ("NotIn", names) if is_role => names.iter().map(|name| role(name, "DoesNotExist")).collect(),
        // The control plane's Machines are the ones in no MachineSet.
        ("Exists", _) if old.key == MACHINE_SET => Some(vec![role("master", "DoesNotExist")?]),
        ("Exists" | "DoesNotExist", _) if old.key == CONTROL_PLANE => {
            Some(vec![role("control-plane", &old.operator)?])
        }
        // Its value is empty, or with some providers `true`.
        ("In", [value]) if old.key == CONTROL_PLANE && ["", "true"].contains(&value.as_str()) => {
            Some(vec![role("control-plane", "Exists")?])
        }
        _ => None,
    }
}

fn term(key: &str, operator: &str, values: Vec<String>) -> LabelSelectorRequirement {
    let values = Some(values).filter(|values| !values.is_empty());
    LabelSelectorRequirement { key: key.to_owned(), operator: operator.to_owned(), values }
}
