//! What earlier releases stored and printed, and on which their users rely.

mod files;
mod outputs;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fencepost_lab::commit::LAST_RELEASE;
use fencepost_lab::paths;
use fencepost_proto::crd::{FenceDevice, NodeIncident, NodePolicy, NodeWatchdog};
use serde_json::{Value, from_value, json};

use crate::support::fixtures;

/// A folder of what one release stored and printed. `released/sample` shows its files.
pub struct Release {
    pub name: String,
    folder: PathBuf,
}

/// Our own small sample, and every full record among the fixtures.
pub fn releases() -> Result<Vec<Release>> {
    let mut folders = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("released/sample")];
    // This says NOT RUN where the last release has no record.
    fixtures(&[&format!("released/{LAST_RELEASE}/objects.json")]);
    for entry in fs::read_dir(paths::fixtures().join("released")).into_iter().flatten() {
        folders.push(entry?.path());
    }
    let name = |folder: &Path| folder.file_name().unwrap_or_default().display().to_string();
    let folders = folders.into_iter().filter(|folder| folder.is_dir());
    Ok(folders.map(|folder| Release { name: name(&folder), folder }).collect())
}

impl Release {
    fn text(&self, file: &str) -> Result<String> {
        fs::read_to_string(self.folder.join(file)).with_context(|| format!("reading {}/{file}", self.name))
    }

    fn json(&self, file: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.text(file)?)?)
    }

    pub fn objects(&self) -> Result<Vec<Value>> {
        let objects: Vec<Value> = from_value(self.json("objects.json")?["items"].take())?;
        ensure!(!objects.is_empty(), "{} has no objects", self.name);
        Ok(objects)
    }
}

/// The object after a trip through today's type for its kind.
pub fn read_and_write(object: &Value) -> Result<Value> {
    Ok(match object["kind"].as_str() {
        Some("FenceDevice") => json!(from_value::<FenceDevice>(object.clone())?),
        Some("NodeIncident") => json!(from_value::<NodeIncident>(object.clone())?),
        Some("NodePolicy") => json!(from_value::<NodePolicy>(object.clone())?),
        Some("NodeWatchdog") => json!(from_value::<NodeWatchdog>(object.clone())?),
        other => bail!("no type reads the kind {other:?}"),
    })
}

/// Every value in the old object's spec and status is in the new one's, which may have more fields.
pub fn check_nothing_lost(old: &Value, new: &Value) -> Result<()> {
    let losses = ["spec", "status"].map(|part| losses(part, &old[part], &new[part])).concat();
    ensure!(losses.is_empty(), "{}", losses.join("\n"));
    Ok(())
}

fn losses(path: &str, old: &Value, new: &Value) -> Vec<String> {
    match (old, new) {
        (Value::Null, _) => Vec::new(),
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().flat_map(|(key, old)| losses(&format!("{path}.{key}"), old, &new[key])).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let pairs = old.iter().zip(new).enumerate();
            pairs.flat_map(|(index, (old, new))| losses(&format!("{path}[{index}]"), old, new)).collect()
        }
        _ if old == new => Vec::new(),
        _ => vec![format!("{path} was {old}, and is now {new}")],
    }
}
