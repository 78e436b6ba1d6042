//! The CRDs as they are installed: what the derives generate, adjusted where they have no attribute for it.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
    ValidationRule,
};
use kube::CustomResourceExt;
use serde_json::json;

use super::{FenceDevice, NodeIncident, NodePolicy, NodeWatchdog, rules};

pub fn definitions() -> [CustomResourceDefinition; 4] {
    let mut policy = NodePolicy::crd();
    for root in roots(&mut policy) {
        root.required = None;
        if let Some(spec) = property(root, "spec") {
            spec.default = Some(JSON(json!({})));
        }
    }

    let mut watchdog = NodeWatchdog::crd();
    for root in roots(&mut watchdog) {
        root.x_kubernetes_validations =
            Some(vec![ValidationRule::from(rules::watchdog::phase_goes_forward())]);
    }

    let [policy, device, incident, watchdog] =
        [policy, FenceDevice::crd(), NodeIncident::crd(), watchdog].map(tidied);
    [
        unobserved_at_first(policy),
        unobserved_at_first(device),
        written_whole(incident),
        written_whole(watchdog),
    ]
}

/// Flux and Helm take an object with no status to be ready, and would not wait for the leader's first look.
fn unobserved_at_first(mut definition: CustomResourceDefinition) -> CustomResourceDefinition {
    for status in roots(&mut definition).filter_map(|root| property(root, "status")) {
        status.default = Some(JSON(json!({"observedGeneration": 0})));
    }
    definition
}

/// Without the subresource, one guarded write stores the spec and the status together.
fn written_whole(mut definition: CustomResourceDefinition) -> CustomResourceDefinition {
    for version in &mut definition.spec.versions {
        version.subresources = None;
    }
    definition
}

fn tidied(mut definition: CustomResourceDefinition) -> CustomResourceDefinition {
    for root in roots(&mut definition) {
        visit(root, &|schema| {
            // The API server then drops a null, and no rule or reader meets one.
            schema.nullable = None;
            schema.enum_.iter_mut().for_each(|values| values.retain(|value| !value.0.is_null()));
            schema.description = schema.description.as_deref().map(unwrapped);
            bound_integer(schema);
        });
        // A status must read back exactly as it was written, or its writer would write it again.
        if let Some(status) = property(root, "status") {
            visit(status, &|schema| schema.default = None);
        }
    }
    definition
}

/// `kubectl explain` wraps lines itself.
fn unwrapped(text: &str) -> String {
    text.split("\n\n").map(|paragraph| paragraph.replace('\n', " ")).collect::<Vec<_>>().join("\n\n")
}

/// Kubernetes knows no unsigned formats, and one number too large for its field would fail a whole list.
fn bound_integer(schema: &mut JSONSchemaProps) {
    let (format, range) = match schema.format.as_deref() {
        Some("int32") => ("int32", Some((i32::MIN.into(), i32::MAX.into()))),
        Some("uint8") => ("int32", Some((0.0, u8::MAX.into()))),
        Some("uint32") => ("int64", Some((0.0, u32::MAX.into()))),
        Some("uint64") => ("int64", None),
        _ => return,
    };
    schema.format = Some(format.to_owned());
    if let Some((least, most)) = range {
        schema.minimum.get_or_insert(least);
        schema.maximum.get_or_insert(most);
    }
}

fn roots(definition: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    let versions = definition.spec.versions.iter_mut();
    versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

fn property<'a>(schema: &'a mut JSONSchemaProps, name: &str) -> Option<&'a mut JSONSchemaProps> {
    schema.properties.as_mut()?.get_mut(name)
}

fn visit(schema: &mut JSONSchemaProps, change: &impl Fn(&mut JSONSchemaProps)) {
    change(schema);
    for property in schema.properties.iter_mut().flat_map(|properties| properties.values_mut()) {
        visit(property, change);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        visit(item, change);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        visit(value, change);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_policies_and_devices_have_a_status_subresource() {
        let has_one = definitions().map(|definition| definition.spec.versions[0].subresources.is_some());
        assert_eq!(has_one, [true, true, false, false]);
    }

    #[test]
    fn no_field_of_a_status_has_a_default() {
        for mut definition in definitions() {
            let status = property(roots(&mut definition).next().unwrap(), "status").unwrap();
            assert!(!json!(status.properties).to_string().contains(r#""default":"#));
        }
    }

    #[test]
    fn every_field_of_a_spec_is_explained() {
        for mut definition in definitions() {
            visit(property(roots(&mut definition).next().unwrap(), "spec").unwrap(), &|schema| {
                for (name, field) in schema.properties.iter().flatten() {
                    assert!(field.description.is_some(), "{name} has no doc comment");
                }
            });
        }
    }
}
