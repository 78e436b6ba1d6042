//! Finding scenarios: those in `tests/scenarios`, and a user's own.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::file::Scenario;

const EXTENSION: &str = "txt";

pub fn shipped() -> Result<Vec<Scenario>> {
    shipped_files()?.iter().map(|path| read(path)).collect()
}

/// A word with a slash or a dot in it is a path.
pub fn find(word: &str) -> Result<Scenario> {
    if word.contains(['/', '.']) {
        return read(Path::new(word));
    }
    let files = shipped_files()?;
    if let Some(path) = files.iter().find(|path| name_of(path) == word) {
        return read(path);
    }
    let lower = word.to_lowercase();
    let is_near = |name: &String| name.contains(&lower) || strsim::jaro_winkler(name, &lower) > 0.85;
    let near: Vec<_> = files.iter().map(|path| name_of(path)).filter(is_near).collect();
    let hint = if near.is_empty() { String::new() } else { format!(" Did you mean {}?", near.join(" or ")) };
    bail!("no scenario is called {word:?}.{hint} `cargo lab scenario` lists them, and ./{word} names a file")
}

fn shipped_files() -> Result<Vec<PathBuf>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("scenarios");
    let entries = fs::read_dir(&folder).with_context(|| format!("reading {}", folder.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
    files.sort_by_key(|path| name_of(path));
    Ok(files)
}

fn read(path: &Path) -> Result<Scenario> {
    let text = fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?;
    Scenario::parse(&name_of(path), &text)
        .or_else(|(line, cause)| bail!("{}:{line}: {cause:#}", path.display()))
}

fn name_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_file_parses_says_what_it_is_for_and_is_in_the_manual() {
        let manual = include_str!("../../../../../docs/scenarios.md");
        let scenarios = shipped().unwrap();
        assert!(!scenarios.is_empty());
        for Scenario { name, summary, .. } in scenarios {
            assert!(summary.ends_with('.'), "{name} does not begin with a sentence");
            assert!(manual.contains(&format!("| `{name}` |")), "docs/scenarios.md does not list {name}");
        }
    }

    #[test]
    fn an_unknown_name_is_answered_with_the_near_ones() {
        let answer = |word| find(word).unwrap_err().to_string();
        assert!(answer("zone").contains("Did you mean zone-loss or zone-quorum?"));
        assert!(answer("Partiton").contains("Did you mean partition?"));
        assert!(!answer("xyzzy").contains("Did you mean"));
    }

    #[test]
    fn a_bad_file_is_named_with_its_line() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("mine.txt");
        fs::write(&path, "# Mine.\n\nup\nfreeze n4\n").unwrap();
        let error = find(path.to_str().unwrap()).unwrap_err().to_string();
        assert_eq!(error, format!("{}:4: unknown node n4: this lab has n1 to n3", path.display()));
    }
}
