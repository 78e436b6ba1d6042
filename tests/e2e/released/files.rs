//! A release's objects and chart values, read with no cluster.

use anyhow::{Context, Result, ensure};
use fencepost_lab::{paths, tools};
use tokio::process::Command;

use super::{check_nothing_lost, read_and_write, releases};

#[test]
fn every_object_of_a_release_is_read_and_written_with_nothing_lost() -> Result<()> {
    for release in releases()? {
        for object in release.objects()? {
            let outcome = read_and_write(&object).and_then(|written| check_nothing_lost(&object, &written));
            let (kind, name) = (&object["kind"], &object["metadata"]["name"]);
            outcome.with_context(|| format!("the {kind} {name} of {}", release.name))?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_values_of_a_release_still_render() -> Result<()> {
    for release in releases()? {
        let mut helm = Command::new(tools::kubernetes().await?.join("helm"));
        helm.args(["template", "fencepost"]).arg(paths::chart());
        let output = helm.arg("--values").arg(release.folder.join("values.yaml")).output().await?;
        ensure!(output.status.success(), "{}: {}", release.name, String::from_utf8_lossy(&output.stderr));
    }
    Ok(())
}
