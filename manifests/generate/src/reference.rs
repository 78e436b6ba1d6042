//! `docs/reference.md`, from the schemas of the CRDs and of the chart.

use serde_json::{Value, json};

const HEAD: &str = "\
<!-- Generated from proto/src/crd and manifests/chart by `cargo manifests`. Do not edit. -->
# Reference

Every field of the four resources, and every [chart value](#chart-values). [Concepts](concepts.md) says how they fit
together, and `kubectl explain nodepolicy.spec` gives the same descriptions.

The resources are cluster-scoped, in `fencepost.dev/v1alpha1`. The API server refuses a bad value and names its field; no
webhook is involved. A duration is spelled as in Kubernetes (`500ms`, `90s`, `1m30s`; the largest unit is `h`). A selector
is a Kubernetes label selector, with up to 64 labels and 64 expressions.
";

pub fn page(values: &Value, values_schema: &Value) -> String {
    let mut page = HEAD.to_owned();
    for definition in fencepost_proto::crd::definitions() {
        let (kind, definition) = (&definition.spec.names.kind, json!(definition.spec));
        let root = &definition["versions"][0]["schema"]["openAPIV3Schema"];
        let short = text(&definition["names"]["shortNames"][0]);
        page += &format!("\n## {kind}\n\n{} Its short name is `{short}`.\n", prose(&root["description"]));
        for part in ["spec", "status"] {
            let schema = &root["properties"][part];
            page += &format!("\n### {kind} {part}\n\n{}\n\n", prose(&schema["description"]));
            page += "| field | type | meaning | rules |\n|---|---|---|---|\n";
            let inherited =
                rules_of(root).filter_map(|(at, rule)| Some((at.strip_prefix(&format!(".{part}"))?, rule)));
            page += &fields("", schema, &inherited.collect::<Vec<_>>());
        }
    }
    page += "\n## Chart values\n\n| value | default | meaning |\n|---|---|---|\n";
    page + &chart_values("", values, values_schema)
}

/// A row for each field below `schema`. A rule further up may blame one of them, by its path from here.
fn fields(prefix: &str, schema: &Value, inherited: &[(&str, &str)]) -> String {
    let blamed: Vec<_> = rules_of(schema).chain(inherited.iter().copied()).collect();
    let mut rows = String::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let own = format!(".{name}");
        let below = blamed.iter().filter_map(|(at, rule)| Some((at.strip_prefix(&own)?, *rule)));
        let below: Vec<_> = below.filter(|(at, _)| at.is_empty() || at.starts_with('.')).collect();
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));

        let mut rules: Vec<_> =
            is_required.then(|| "required".to_owned()).into_iter().chain(bounds(field)).collect();
        if !is_well_known(field) {
            let all = rules_of(field).chain(rules_of(&field["items"])).chain(below.iter().copied());
            rules.extend(all.filter(|(at, _)| at.is_empty()).map(|(_, rule)| stated(rule)));
        }
        let (meaning, rules) = (prose(&field["description"]), rules.join("; "));
        rows += &format!("| `{prefix}{name}` | {} | {meaning} | {rules} |\n", type_of(field));

        let (inner, mark) = if field["items"].is_object() { (&field["items"], "[]") } else { (field, "") };
        if !is_well_known(inner) {
            rows += &fields(&format!("{prefix}{name}{mark}."), inner, &below);
        }
    }
    rows
}

/// The message of each CEL rule, with the path of the field that it blames.
fn rules_of(schema: &Value) -> impl Iterator<Item = (&str, &str)> {
    let rules = schema["x-kubernetes-validations"].as_array().into_iter().flatten();
    rules.map(|rule| (text(&rule["fieldPath"]), text(&rule["message"])))
}

/// A refusal's message, as a rule. The page says once how durations are spelled.
fn stated(message: &str) -> String {
    let message = message.replace(", spelled like 500ms, 90s or 1m30s", "");
    prose(&json!(if message.starts_with("an entry") { format!("refused if {message}") } else { message }))
}

fn bounds(field: &Value) -> Option<String> {
    // Those of the integer's own type say nothing.
    let most = field["maximum"].as_f64().filter(|most| *most < f64::from(i32::MAX));
    let range = field["minimum"].as_f64().zip(most).map(|(least, most)| format!("{least} to {most}"));
    range.or_else(|| {
        Some(format!("at most {}", field["maxItems"].as_u64().or(field["maxProperties"].as_u64())?))
    })
}

fn is_well_known(schema: &Value) -> bool {
    matches!(type_of(schema).as_str(), "selector" | "condition")
}

fn type_of(schema: &Value) -> String {
    let has = |field| schema["properties"][field].is_object();
    if let Some(choices) = schema["enum"].as_array() {
        return choices.iter().map(|choice| format!("`{}`", text(choice))).collect::<Vec<_>>().join(", ");
    }
    match text(&schema["type"]) {
        "array" => format!("list of {}", type_of(&schema["items"])),
        "object" if has("matchExpressions") => "selector".to_owned(),
        "object" if has("lastTransitionTime") => "condition".to_owned(),
        "object" if schema["additionalProperties"].is_object() => "map".to_owned(),
        "string" if schema["format"] == "date-time" => "time".to_owned(),
        "" => "integer or string".to_owned(),
        plain => plain.to_owned(),
    }
}

fn chart_values(prefix: &str, values: &Value, schema: &Value) -> String {
    let row = |(name, value): (&String, &Value)| {
        let schema = &schema["properties"][name];
        if schema["properties"].is_object() {
            return chart_values(&format!("{prefix}{name}."), value, schema);
        }
        let default = Some(format!("`{value}`")).filter(|default| default.len() < 40);
        let default =
            default.unwrap_or_else(|| "see [values.yaml](../manifests/chart/values.yaml)".to_owned());
        format!("| `{prefix}{name}` | {default} | {} |\n", prose(&schema["description"]))
    };
    values.as_object().into_iter().flatten().map(row).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// One line that fits a cell, and in which only code spans are Markdown.
fn prose(value: &Value) -> String {
    let line = text(value).split_whitespace().collect::<Vec<_>>().join(" ").replace('|', r"\|");
    let escape = |(at, span): (usize, &str)| match at % 2 {
        0 => span.replace('*', r"\*").replace('<', r"\<").replace('$', r"\$"),
        _ => span.to_owned(),
    };
    line.split('`').enumerate().map(escape).collect::<Vec<_>>().join("`")
}
