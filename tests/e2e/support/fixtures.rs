//! Upstream's CRDs and samples, and records of releases. They are not ours to ship, so they are read from beside the repository.

use std::io::{self, Write};
use std::{fs, thread};

use fencepost_lab::paths;

/// The files' texts, as one stream of YAML documents. If one is absent, says so past the test's captured output.
pub fn fixtures(files: &[&str]) -> Option<String> {
    let folder = paths::fixtures();
    let texts = files.iter().map(|file| fs::read_to_string(folder.join(file)).map_err(|error| (file, error)));
    match texts.collect::<Result<Vec<_>, _>>() {
        Ok(texts) => Some(texts.join("\n---\n")),
        Err((file, error)) => {
            let test = thread::current().name().unwrap_or_default().to_owned();
            let _ =
                writeln!(io::stderr(), "*** NOT RUN: {test} needs {}: {error}", folder.join(file).display());
            None
        }
    }
}
