//! Label selectors, held to the rules that Kubernetes has for its own.

use schemars::{Schema, SchemaGenerator, json_schema};

use super::{no_entry, no_unknown_fields, rule, text};
use crate::crd::patterns::{LABEL_KEY, LABEL_VALUE, LONGEST_LABEL_KEY};

fn value() -> Schema {
    json_schema!({"type": "string", "maxLength": 63, "pattern": LABEL_VALUE})
}

pub fn labels(_: &mut SchemaGenerator) -> Schema {
    let mut labels = json_schema!({"type": "object", "maxProperties": 64, "additionalProperties": value()});
    no_entry(&format!("!key.matches('{LABEL_KEY}')"), "is not a label key").add_to(&mut labels);
    labels
}

pub fn schema(generator: &mut SchemaGenerator) -> Schema {
    let mut labels = labels(generator);
    labels.insert("description".into(), "Labels that must all be present, with these values.".into());

    let mut key = json_schema!({"description": "The key of a label.", "type": "string"});
    text(LABEL_KEY, LONGEST_LABEL_KEY, "must be a label key")(&mut key);

    let mut expression = json_schema!({
        "type": "object",
        "required": ["key", "operator"],
        "properties": {
            "key": key,
            "operator": {
                "description": "How the label relates to `values`.",
                "type": "string",
                "enum": ["In", "NotIn", "Exists", "DoesNotExist"],
            },
            "values": {
                "description": "At least one for In and NotIn, and none for Exists and DoesNotExist.",
                "type": "array",
                "maxItems": 5000,
                "items": value(),
            },
        },
    });
    let fits = "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)";
    let message = "In and NotIn need values, and Exists and DoesNotExist take none";
    rule(fits, message).at(".values").add_to(&mut expression);
    no_unknown_fields(&mut expression);

    let mut selector = json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": labels,
            "matchExpressions": {
                "description": "Requirements that must all hold.",
                "type": "array",
                "maxItems": 64,
                "items": expression,
            },
        },
    });
    no_unknown_fields(&mut selector);
    selector
}
