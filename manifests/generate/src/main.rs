//! `cargo manifests` writes the chart's CRDs from the Rust types, then `install.yaml` from the chart, and the
//! manual's reference from both.

mod reference;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const CRDS: &str = "chart/templates/crds.yaml";
const INSTALL: &str = "install.yaml";
const REFERENCE: &str = "../docs/reference.md";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    write(CRDS, &crds()?)?;
    write(REFERENCE, &reference()?)?;
    write(INSTALL, &install().await?)
}

fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(file)
}

fn write(file: &str, text: &str) -> Result<()> {
    fs::write(path(file), text).with_context(|| format!("writing manifests/{file}"))?;
    eprintln!("wrote manifests/{file}");
    Ok(())
}

fn crds() -> Result<String> {
    let mut text =
        "{{- /* Generated from proto/src/crd by `cargo manifests`. Do not edit. */ -}}\n".to_owned();
    for definition in fencepost_proto::crd::definitions() {
        text += "---\n";
        text += &serde_saphyr::to_string(&definition)?;
    }
    Ok(text)
}

fn reference() -> Result<String> {
    let read = |file| anyhow::Ok(serde_saphyr::from_str(&fs::read_to_string(path(file))?)?);
    Ok(reference::page(&read("chart/values.yaml")?, &read("chart/values.schema.json")?))
}

/// Helm puts the Namespace first, and everything before what depends on it.
async fn install() -> Result<String> {
    let mut text = "# Generated from manifests/chart by `cargo manifests`. Do not edit.\n".to_owned();
    // Versions of helm differ in the blank lines around a document.
    for document in render(&[]).await?.split("---\n# Source: ").skip(1) {
        let (_source, body) = document.split_once('\n').context("helm printed an empty document")?;
        text += &format!("---\n{}\n", body.trim());
    }
    Ok(text)
}

/// The chart with `values`, each `NAME=VALUE`, as the lab's helm renders it.
async fn render(values: &[&str]) -> Result<String> {
    let chart = path("chart").display().to_string();
    let mut arguments = vec!["template", "fencepost", &chart];
    arguments.extend(values.iter().flat_map(|value| ["--set", value]));
    fencepost_lab::tools::helm(&arguments).await
}
