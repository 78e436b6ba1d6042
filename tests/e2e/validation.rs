//! What a real API server accepts and refuses once the chart is applied. No pod of fencepost runs.

mod admission;
mod command_line;
mod devices;
mod gates;
mod import;
mod manual;
mod policies;
mod records;
mod repair;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fencepost_lab::{Lab, Options, eventually, object, resource};
use fencepost_proto::crd;
use kube::api::{DynamicObject, PostParams};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::support::PooledLab;

const DEADLINE: Duration = Duration::from_secs(60);
const NO_PODS: [&str; 2] = ["aggregator.replicas=0", "agent.nodeSelector.no-such=label"];

fn bare() -> Options {
    Options { nodes: 1, bare: true, ..Options::default() }
}

async fn bare_lab() -> Result<PooledLab> {
    PooledLab::start(bare()).await
}

async fn install(lab: &Lab, values: &[&str]) -> Result<()> {
    lab.reapply(&[&NO_PODS, values].concat()).await?;
    for definition in crd::definitions() {
        lab.wait_until_served(&resource(lab.client(), &definition.spec.names.kind)).await?;
    }
    Ok(())
}

/// One lab for all the tests that only store objects of their own.
async fn installed_lab() -> Result<Lab> {
    static SHARED: OnceCell<Lab> = OnceCell::const_new();
    let shared = SHARED.get_or_try_init(async || {
        let lab = Lab::start(bare()).await?;
        install(&lab, &[]).await.map(|()| lab)
    });
    Lab::attach(shared.await?.name()).await
}

/// The object as it would be stored, or the message with which it is refused.
async fn try_spec(lab: &Lab, kind: &str, spec: &Value) -> Result<Result<DynamicObject, String>> {
    let object = object(kind, "x", spec.clone());
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    verdict(resource(lab.client(), kind).create(&dry_run, &serde_json::from_value(object)?).await)
}

/// Tells a refusal of the object from any other failure.
fn verdict<T>(written: kube::Result<T>) -> Result<Result<T, String>> {
    match written {
        Ok(stored) => Ok(Ok(stored)),
        Err(kube::Error::Api(status)) if status.is_invalid() => Ok(Err(status.message)),
        Err(error) => Err(error.into()),
    }
}

/// Each bad spec comes with the words that its refusal must hold. Every case that fails is reported.
async fn check_table(lab: &Lab, kind: &str, good: &[Value], bad: &[(Value, &str)]) -> Result<()> {
    let mut wrong = Vec::new();
    for spec in good {
        if let Err(message) = try_spec(lab, kind, spec).await? {
            wrong.push(format!("{spec} was refused: {message}"));
        }
    }
    for (spec, words) in bad {
        if let Err(error) = refused_with(try_spec(lab, kind, spec).await?, words) {
            wrong.push(format!("{spec}: {error}"));
        }
    }
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

fn refused_with<T>(verdict: Result<T, String>, words: &str) -> Result<()> {
    let Err(message) = verdict else { bail!("accepted, though {words:?} was expected") };
    ensure!(message.contains(words), "the refusal lacks {words:?}: {message}");
    ensure!(!message.contains("evaluating rule"), "a rule crashed: {message}");
    Ok(())
}

/// The objects in a YAML or JSON text as they would be stored. A field that the API server does not know fails.
async fn dry_run(lab: &Lab, text: &str) -> Result<Vec<Value>> {
    let arguments = "apply --server-side --force-conflicts --dry-run=server --validate=strict -f - -o json";
    let arguments: Vec<_> = arguments.split(' ').collect();
    // kubectl learns of a new kind a little after it is served.
    let printed = eventually("kubectl to know the kinds", DEADLINE, || async {
        match lab.kubectl_with_input(&arguments, text).await {
            Err(error) if error.to_string().contains("no matches for kind") => Err(error),
            answer => Ok(answer),
        }
    })
    .await??;
    let stored: Value = serde_json::from_str(&printed)?;
    Ok(stored["items"].as_array().cloned().unwrap_or_else(|| vec![stored]))
}
