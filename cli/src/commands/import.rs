//! `fencepost import`

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use serde_json::json;

use crate::import::{Conversion, Source};
use crate::output::{Format, note};

const MOST_MIB: u64 = 256;

#[derive(Args)]
pub struct Import {
    /// YAML or JSON files; `-` is standard input
    #[arg(value_name = "FILE", default_value = "-", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
}

impl Import {
    pub fn run(self, format: Format) -> Result<()> {
        let sources = self.files.iter().map(|file| read(file)).collect::<Result<Vec<_>>>()?;
        let conversion = Conversion::of(&sources)?;
        let objects = conversion.objects();
        if format == Format::Json {
            format.print(&json!({"apiVersion": "v1", "kind": "List", "items": objects}), String::new)?;
        } else {
            objects.iter().try_for_each(|object| Format::Yaml.print_item(object, String::new))?;
        }
        conversion.remarks().into_iter().for_each(note);
        let failures = conversion.failures();
        ensure!(failures == 0, "{failures} of the objects could not be imported; the output holds the rest");
        Ok(())
    }
}

fn read(file: &Path) -> Result<Source> {
    if file != "-" {
        let name = file.display().to_string();
        let opened = File::open(file).with_context(|| format!("cannot read {name}"))?;
        return read_all(name, opened);
    }
    if io::stdin().is_terminal() {
        note("Reading standard input; end it with Ctrl-D, or name a file.");
    }
    read_all("standard input".to_owned(), io::stdin())
}

fn read_all(name: String, reader: impl Read) -> Result<Source> {
    let (mut bytes, most) = (Vec::new(), MOST_MIB << 20);
    let size =
        reader.take(most + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    ensure!(size as u64 <= most, "{name} is larger than {MOST_MIB} MiB; split it");
    Ok(Source { name, bytes })
}
