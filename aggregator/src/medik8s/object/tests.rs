use kube::api::GroupVersionKind;

use super::*;

fn owner(kind: &str, namespace: Option<&str>, name: &str) -> Owner {
    Owner {
        api_version: "example.com/v1".into(),
        kind: kind.into(),
        namespace: namespace.map(str::to_owned),
        name: name.into(),
        uid: format!("uid-of-{name}"),
    }
}

fn template(name: &str) -> TemplateRef {
    TemplateRef { kind: "RebootTemplate".into(), name: name.into(), ..TemplateRef::default() }
}

fn draft(name: &str, source: Value, owner: &Owner, subject: &Subject) -> Result<Remediation, Error> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Reboot"));
    let source = serde_json::from_value(source).unwrap();
    Remediation::draft(&resource, Some("ops"), (&template(name), &source), owner, subject)
}

fn plain() -> Value {
    json!({"spec": {"template": {"spec": {"how": "hard"}}}})
}

fn multiple() -> Value {
    json!({"metadata": {"annotations": {MULTIPLE_TEMPLATES: "true"}}, "spec": {"template": {}}})
}

#[test]
fn an_object_is_named_after_its_node_and_takes_the_templates_spec() {
    let incident = owner("NodeIncident", None, "i");
    let made = draft("hard", plain(), &incident, &Subject::Node("n1".into())).unwrap();
    let expected = json!({
        "apiVersion": "example.com/v1",
        "kind": "Reboot",
        "metadata": {
            "name": "n1",
            "namespace": "ops",
            "annotations": {NODE_NAME: "n1", TEMPLATE_NAME: "hard", OWNER: "fencepost/NodeIncident/i"},
            "ownerReferences": [{
                "apiVersion": "example.com/v1", "kind": "NodeIncident", "name": "i", "uid": "uid-of-i",
                "controller": false,
            }],
        },
        "spec": {"how": "hard"},
    });
    assert_eq!(serde_json::to_value(&made.object).unwrap(), expected);
    assert!(made.is_owned_by(&incident) && !made.is_owned_by(&owner("NodeIncident", None, "j")));
}

#[test]
fn with_multiple_templates_each_gets_a_name_of_its_own_and_the_same_on_every_try() {
    let (incident, node) = (owner("NodeIncident", None, "i"), Subject::Node("n1".into()));
    let [soft, again, hard] =
        ["soft", "soft", "hard"].map(|name| draft(name, multiple(), &incident, &node).unwrap());
    assert!(soft.name().starts_with("n1-") && soft.name() == again.name() && soft.name() != hard.name());
    assert!(soft.is_for(&node, &template("soft")) && !soft.is_for(&node, &template("hard")));
    assert!(!soft.is_for(&Subject::Node("n2".into()), &template("soft")));

    let longest = Subject::Node(format!("{}.{}", "x".repeat(243), "y".repeat(9)));
    let made = draft("soft", multiple(), &incident, &longest).unwrap();
    assert!(made.name().len() <= 253 && !made.name().contains(".-"));
}

#[test]
fn a_machines_object_has_its_name_and_no_owner_reference_across_namespaces() {
    for (namespace, references) in [("ops", 2), ("elsewhere", 0)] {
        let check = owner("MachineHealthCheck", Some(namespace), "workers");
        let subject = Subject::Machine { machine: owner("Machine", Some(namespace), "m1"), node: None };
        let made = draft("soft", multiple(), &check, &subject).unwrap();
        assert_eq!((made.name(), made.node()), ("m1", None));
        assert_eq!(made.object.owner_references().len(), references);
        assert!(made.is_owned_by(&check));
    }
}

#[test]
fn a_template_without_a_spec_is_refused() {
    for source in [json!({}), json!({"spec": {}}), json!({"spec": {"template": {"spec": "hard"}}})] {
        let made = draft("hard", source, &owner("NodeIncident", None, "i"), &Subject::Node("n1".into()));
        assert_eq!(made.unwrap_err().reason(), "RemediationTemplateInvalid");
    }
}

#[test]
fn only_a_true_or_false_succeeded_condition_is_an_answer() {
    let mut made =
        draft("hard", plain(), &owner("NodeIncident", None, "i"), &Subject::Node("n1".into())).unwrap();
    for (conditions, expected) in [
        (json!("garbled"), None),
        (json!([{"type": "Processing", "status": "True"}]), None),
        (json!([{"type": "Succeeded", "status": "Unknown"}]), None),
        (json!([7, {"type": "Succeeded", "status": "True"}]), Some(true)),
        (json!([{"type": "Succeeded", "status": "False", "message": "", "reason": "NoBMC"}]), Some(false)),
    ] {
        made.object.data["status"] = json!({"conditions": conditions});
        assert_eq!(made.succeeded(), expected, "{conditions}");
    }
}
