//! From the bytes of a file to its documents.

use std::collections::HashMap;

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser};
use serde_saphyr::{DuplicateKeyPolicy, Error, NonFiniteFloatPolicy};

use super::report::Report;

const NO_BREAK_SPACE: char = '\u{a0}';
const HAS_NO_BREAK_SPACE: &str = "it has a no-break space; type an ordinary one";

pub struct Source {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Source {
    pub(super) fn documents(&self, report: &mut Report) -> Result<Vec<Value>> {
        // A byte-order mark overrides the encoding. A stray byte in a comment does no harm.
        let (text, ..) = encoding_rs::UTF_8.decode(&self.bytes);
        // Files that were joined keep a mark each.
        let text = text.replace("\n\u{feff}", "\n");
        match yaml(&text) {
            Ok(documents) => self.check_keys(&text, report).map(|()| documents),
            // JSON values that follow each other, as jq prints them, are not YAML.
            Err(error) => serde_json::Deserializer::from_str(&text)
                .into_iter()
                .collect::<Result<_, _>>()
                .map_err(|_| self.not_yaml(&text, &error)),
        }
    }

    /// The parser's own message may quote the file.
    fn not_yaml(&self, text: &str, error: &Error) -> anyhow::Error {
        let line = error.location().map_or(1, |location| location.line());
        // The parser may notice only on one of the next lines.
        let mut near = (1..=line).zip(text.lines()).filter(|(at, _)| at + 2 >= line);
        if let Some((line, cause)) = near.find_map(|(at, text)| Some((at, pasted(text)?))) {
            return anyhow!("{}, line {line}: not valid YAML ({cause})", self.name);
        }
        let mut inner = error;
        while let Error::AliasError { error, .. } = inner {
            inner = error;
        }
        let cause = match inner {
            Error::ExternalMessage { msg, .. } => msg.split(": `").next().unwrap_or_default(),
            Error::UnknownAnchor { .. } => "a value that begins with * needs an anchor, or quotes",
            Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => "it nests or expands too far",
            _ => "this is no key or value; if the file is a template, render it first",
        };
        anyhow!("{}, line {line}: not valid YAML ({cause})", self.name)
    }

    /// Finds what the parser accepts without an error: a repeated key, and a document that is only text.
    fn check_keys(&self, text: &str, report: &mut Report) -> Result<()> {
        let mut open: Vec<Option<Mapping>> = Vec::new();
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            let place = || format!("{}, line {}", self.name, span.start.line());
            let (scalar, opens) = match &event {
                Event::Scalar(scalar, ..) => (Some(scalar.as_ref()), None),
                Event::Alias(..) => (None, None),
                Event::MappingStart(..) => (None, Some(Some(Mapping::default()))),
                Event::SequenceStart(..) => (None, Some(None)),
                Event::MappingEnd | Event::SequenceEnd => {
                    open.pop();
                    continue;
                }
                _ => continue,
            };
            let is_top = open.len() == 1;
            match open.last_mut() {
                None => ensure!(
                    matches!(scalar, None | Some("" | "~" | "null")),
                    "{}: this is plain text, not the YAML of a Kubernetes object",
                    place()
                ),
                Some(Some(mapping)) => {
                    // An indent of these would move the key to another map.
                    let is_pasted =
                        !mapping.awaits_value && scalar.is_some_and(|key| key.contains(NO_BREAK_SPACE));
                    ensure!(!is_pasted, "{}: {HAS_NO_BREAK_SPACE}", place());
                    if mapping.repeats(scalar) {
                        // As `cat` leaves it. Only the last of the objects would be read.
                        let is_new_object =
                            is_top && mapping.is_repeated("kind") && mapping.is_repeated("metadata");
                        ensure!(!is_new_object, "{}: two objects need a line `---` between them", place());
                        report.note(place(), "a key is repeated, and its last value counts");
                    }
                }
                Some(None) => {}
            }
            open.extend(opens);
        }
        Ok(())
    }
}

/// What a line has brought along from a web page or a chat, for which the parser's words are no help.
fn pasted(line: &str) -> Option<&'static str> {
    match line.trim_start() {
        start if start.starts_with("```") => Some("remove Markdown's ``` lines"),
        start if start.starts_with("//") => Some("neither YAML nor JSON has // comments"),
        start if start.starts_with('#') => None,
        _ => line.contains(NO_BREAK_SPACE).then_some(HAS_NO_BREAK_SPACE),
    }
}

#[derive(Default)]
struct Mapping {
    keys: HashMap<String, u32>,
    awaits_value: bool,
}

impl Mapping {
    /// Takes the next key or value.
    fn repeats(&mut self, scalar: Option<&str>) -> bool {
        self.awaits_value = !self.awaits_value;
        let Some(key) = scalar.filter(|key| self.awaits_value && *key != "<<") else { return false };
        *self.keys.entry(key.to_owned()).or_default() += 1;
        self.is_repeated(key)
    }

    fn is_repeated(&self, key: &str) -> bool {
        self.keys.get(key).is_some_and(|count| *count > 1)
    }
}

fn yaml(text: &str) -> Result<Vec<Value>, Box<Error>> {
    // The defaults are too small for a large cluster's hosts. Aliases keep a limit of their own.
    let most = text.len().saturating_mul(4).max(2_000_000);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: most,
            max_nodes: most,
            max_documents: most,
            max_merge_keys: most,
            max_total_scalar_bytes: most.max(64 << 20),
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: text.len().max(100_000) },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        emit_comments: false,
        // `off` is an action, and `007` a plug.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        underscored_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    Ok(serde_saphyr::from_multiple_with_options(text, options)?)
}
