//! Every YAML example in the manual is one that the API server, or Helm and then the API server, takes.
//!
//! An example that is a part of another program's settings says so in its first line, and is only parsed.

use std::fs;

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Lab, paths, tools};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{dry_run, installed_lab};
use crate::manual::{Block, pages};
use crate::support::fixtures;

const FOREIGN: &str = "# Part of ";
/// Other projects' kinds that the manual shows: their group, and their CRD.
const FOREIGN_KINDS: [(&str, &str); 2] = [
    ("machine.openshift.io/", "crds/openshift-machinehealthcheck.yaml"),
    ("remediation.medik8s.io/", "crds/medik8s-nodehealthcheck.yaml"),
];

#[tokio::test]
async fn every_yaml_example_in_the_manual_applies() -> Result<()> {
    let lab = installed_lab().await?;
    let (mut wrong, mut tried) = (Vec::new(), 0);
    for block in pages()?.iter().flat_map(|page| &page.blocks) {
        for example in examples(block)? {
            tried += 1;
            if let Err(error) = check(&lab, &example).await {
                wrong.push(format!("{}: {error:#}", block.place));
            }
        }
    }
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    ensure!(tried > 10, "only {tried} examples were found");
    Ok(())
}

/// The block itself, or its here-documents.
fn examples(block: &Block) -> Result<Vec<String>> {
    if ["yaml", "yml"].contains(&block.language.as_str()) {
        return Ok(vec![block.text.clone()]);
    }
    let (mut lines, mut found) = (block.text.lines(), Vec::new());
    while let Some(line) = lines.next() {
        ensure!(!line.starts_with("apiVersion:"), "{}: this YAML is not marked as such", block.place);
        let Some(marker) = line.split_once("<<").and_then(|(_, rest)| rest.split_whitespace().next()) else {
            continue;
        };
        let end = marker.trim_matches(['-', '\'', '"']);
        let body: String =
            lines.by_ref().take_while(|line| *line != end).flat_map(|line| [line, "\n"]).collect();
        ensure!(
            end != marker || !body.contains("${"),
            "{}: the shell would fill in a placeholder",
            block.place
        );
        found.push(body);
    }
    Ok(found)
}

async fn check(lab: &Lab, example: &str) -> Result<()> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(example)?;
    if example.starts_with(FOREIGN) {
        return Ok(());
    }
    if !documents.iter().any(|document| document["kind"].is_string()) {
        let advice =
            || format!("it is no object and no chart values; complete it, or begin it with `{FOREIGN}...`");
        return dry_run(lab, &render(example).await.with_context(advice)?).await.map(drop);
    }
    for (group, file) in FOREIGN_KINDS {
        if documents
            .iter()
            .any(|document| document["apiVersion"].as_str().is_some_and(|it| it.starts_with(group)))
        {
            let Some(definition) = fixtures(&[file]) else { return Ok(()) };
            lab.apply(&definition).await?;
            for namespace in
                documents.iter().filter_map(|document| document["metadata"]["namespace"].as_str())
            {
                lab.apply(format!("apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {namespace}")).await?;
            }
        }
    }
    dry_run(lab, example).await.map(drop)
}

/// The chart with these values, less the kinds that need another project's CRDs. Its schema refuses unknown keys.
async fn render(values: &str) -> Result<String> {
    let file = NamedTempFile::new()?;
    fs::write(&file, values)?;
    let (chart, values) = (paths::chart().display().to_string(), file.path().display().to_string());
    let rendered = tools::helm(&["template", "fencepost", &chart, "--values", &values]).await?;
    let is_left_out = |it: &str| {
        ["\nkind: CustomResourceDefinition", "\napiVersion: monitoring.coreos.com"]
            .iter()
            .any(|line| it.contains(line))
    };
    let kept: Vec<_> = rendered.split("\n---\n").filter(|document| !is_left_out(document)).collect();
    Ok(kept.join("\n---\n"))
}
