//! A release's objects and chart values, read with no cluster.

use anyhow::{Context, Result};
use fencepost_lab::{paths, tools};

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
        let (chart, values) = (paths::chart(), release.folder.join("values.yaml"));
        let arguments =
            ["template", "fencepost", &chart.to_string_lossy(), "--values", &values.to_string_lossy()];
        tools::helm(&arguments).await.context(release.name)?;
    }
    Ok(())
}
