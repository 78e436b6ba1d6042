//! `fencepost manifests`

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use crate::output::Format;

const INSTALL: &str = include_str!("../../../manifests/install.yaml");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const OWN_IMAGE: &str = concat!("fencepost.dev/fencepost:", env!("CARGO_PKG_VERSION"));

#[derive(Args)]
pub struct Manifests {
    /// The image to run. With no tag or digest, its tag is this command's version
    #[arg(long, default_value = OWN_IMAGE, value_parser = image)]
    image: String,
}

impl Manifests {
    pub fn run(self, format: Format) -> Result<()> {
        let yaml = INSTALL.replace(OWN_IMAGE, &self.image);
        if format != Format::Json {
            return Format::Text.print(&(), || yaml);
        }
        let items: Vec<Value> = serde_saphyr::from_multiple(&yaml)?;
        format.print(&json!({"apiVersion": "v1", "kind": "List", "items": items}), String::new)
    }
}

/// It lands inside a quoted YAML string, so only the characters of a reference may pass.
fn image(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_alphanumeric();
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| plain(c) || "._-".contains(c));
    if !text.starts_with(plain) || !text.split(['/', ':', '@']).all(is_word) {
        return Err("an image is named like registry.example.com/fencepost, with an optional tag or digest");
    }
    // An earlier colon comes before the registry's port.
    let is_pinned = text.rsplit('/').next().is_some_and(|name| name.contains(':'));
    Ok(if is_pinned { text.to_owned() } else { format!("{text}:{VERSION}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_gets_this_version_unless_it_has_a_tag_or_a_digest() {
        for bare in ["fencepost", "registry.example.com:5000/ops/fencepost"] {
            assert_eq!(image(bare), Ok(format!("{bare}:{VERSION}")));
        }
        for pinned in ["example.com:5000/fencepost:2", "fencepost@sha256:0a1b", "fencepost:2@sha256:0a1b"] {
            assert_eq!(image(pinned).as_deref(), Ok(pinned));
        }
        for bad in ["", "a b", "a\"\nb: c", "docker://example.com/a", "a:", "a/", "-a", "é"] {
            assert!(image(bad).is_err(), "{bad}");
        }
    }
}
