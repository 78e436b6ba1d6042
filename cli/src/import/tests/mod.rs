mod checks;
mod cluster_api;
mod devices;
mod files;
mod notes;

use proptest::test_runner::{Config, RngSeed};

use super::*;

const MEDIK8S: &str = include_str!("samples/medik8s.yaml");
const METAL3: &str = include_str!("samples/metal3.yaml");
const CLUSTER_API: &str = include_str!("samples/cluster-api.yaml");
const PASSWORD: &str = "hunter2";

struct Imported {
    objects: Vec<Value>,
    said: String,
}

impl Imported {
    fn spec(&self, at: usize) -> &Value {
        &self.objects.get(at).unwrap_or_else(|| panic!("no object {at}:\n{}", self.said))["spec"]
    }

    #[track_caller]
    fn says(&self, words: &str) {
        assert!(self.said.contains(words), "{words:?} is not in:\n{}", self.said);
    }

    #[track_caller]
    fn lacks(&self, words: &str) {
        assert!(!self.said.contains(words), "{words:?} is in:\n{}", self.said);
    }
}

/// Whatever else a test checks, the password shows nowhere.
fn import(bytes: impl Into<Vec<u8>>) -> Imported {
    let imported = match Conversion::of(&[Source { name: "in.yaml".into(), bytes: bytes.into() }]) {
        Ok(conversion) => {
            let said: Vec<_> = conversion.remarks().iter().map(crate::text::plain).collect();
            Imported { objects: conversion.objects(), said: said.join("\n") }
        }
        Err(error) => Imported { objects: Vec::new(), said: format!("{error:#}") },
    };
    let shown = format!("{}\n{}", json!(imported.objects), imported.said);
    assert!(!shown.contains(PASSWORD), "{shown}");
    imported
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn import_one(kind: &str, spec: Value) -> Imported {
    import(object(kind, "x", spec).to_string())
}

fn seeded() -> Config {
    Config { cases: 256, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
