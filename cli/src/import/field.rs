//! A place in an object. Its errors name the place and never the value.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use fencepost_proto::crd::{parse_duration, patterns};
use regex::Regex;
use serde_json::Value;

pub static NAME: TextRule = TextRule::new("a name of lower-case letters, digits, - and .", 253, || {
    let part = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
    regex(&format!("^{part}([.]{part})*$"))
});
pub static LABEL_KEY: TextRule =
    TextRule::new("a valid key", patterns::LONGEST_LABEL_KEY as usize, || regex(patterns::LABEL_KEY));
static DURATION: TextRule = TextRule::new("a duration such as 300s or 5m", 32, || regex(patterns::DURATION));

/// A kind of text that the API server takes.
pub struct TextRule {
    called: &'static str,
    longest: usize,
    pattern: LazyLock<Regex>,
}

impl TextRule {
    pub const fn new(called: &'static str, longest: usize, pattern: fn() -> Regex) -> Self {
        Self { called, longest, pattern: LazyLock::new(pattern) }
    }

    pub fn fits(&self, text: &str) -> bool {
        text.len() <= self.longest && self.pattern.is_match(text)
    }
}

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants")
}

pub fn format_duration(duration: Duration) -> String {
    format!("{}s", duration.as_secs_f64())
}

#[derive(Clone)]
pub struct Field<'a> {
    value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    pub fn get(&self, key: &str) -> Self {
        // A typing error can join a password to its key, so only the start of the key is shown.
        let name =
            key.split(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c)).next().unwrap_or_default();
        let name = if name.starts_with("--") || !name.starts_with('-') {
            name
        } else {
            name.get(..2).unwrap_or(name)
        };
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { value: &self.value[key], path: format!("{}{dot}{name}", self.path) }
    }

    pub fn given(&self) -> Option<&Self> {
        (!self.value.is_null()).then_some(self)
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(map) => Ok(map.keys().map(|key| (key.as_str(), self.get(key))).collect()),
            _ => Err(self.must_be("a map")),
        }
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let item = |(at, value)| Self { value, path: format!("{}[{at}]", self.path) };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ => Err(self.must_be("a list")),
        }
    }

    /// The fields that are set and are not among `known`, in which `a.b` is the field `b` of `a`.
    pub fn others(&self, known: &[&str]) -> Result<Vec<Self>> {
        let mut others = Vec::new();
        for (key, field) in self.entries()?.into_iter().filter(|(_, field)| field.given().is_some()) {
            let below =
                Vec::from_iter(known.iter().filter_map(|path| path.strip_prefix(key)?.strip_prefix('.')));
            if !below.is_empty() {
                others.extend(field.others(&below)?);
            } else if key.contains('.') || !known.contains(&key) {
                others.push(field);
            }
        }
        Ok(others)
    }

    pub fn is_boolean(&self) -> bool {
        self.value.is_boolean()
    }

    /// People leave the quotes off a port, or off `False`.
    pub fn text(&self) -> Result<String> {
        match self.value {
            Value::String(text) if text.contains(char::REPLACEMENT_CHARACTER) => Err(self.must_be("UTF-8")),
            Value::String(text) => Ok(text.clone()),
            Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
            Value::Bool(flag) => Ok(flag.to_string()),
            Value::Null => bail!("{self} is missing"),
            _ => Err(self.must_be("text in quotes")),
        }
    }

    pub fn text_or_empty(&self) -> Result<String> {
        self.given().map_or(Ok(String::new()), Self::text)
    }

    pub fn matching(&self, rule: &TextRule) -> Result<String> {
        Some(self.text()?).filter(|text| rule.fits(text)).ok_or_else(|| self.must_be(rule.called))
    }

    /// Go takes the empty text for a name that is not set.
    pub fn optional_name(&self) -> Result<Option<String>> {
        (!self.text_or_empty()?.is_empty()).then(|| self.matching(&NAME)).transpose()
    }

    /// With the spellings of YAML 1.1, which kubectl reads.
    pub fn flag(&self) -> Result<bool> {
        match self.text_or_empty()?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "y" => Ok(true),
            "false" | "no" | "off" | "n" | "" => Ok(false),
            _ => Err(self.must_be("true or false")),
        }
    }

    pub fn number(&self) -> Result<i64> {
        self.text()?.parse().map_err(|_| self.must_be("a whole number"))
    }

    pub fn duration(&self) -> Result<Duration> {
        parse_duration(&self.matching(&DURATION)?).ok_or_else(|| self.must_be(DURATION.called))
    }

    pub fn at_most(&self, count: usize, most: usize) -> Result<()> {
        ensure!(count <= most, "{self} has more than {most} entries");
        Ok(())
    }

    pub fn must_be(&self, what: &str) -> anyhow::Error {
        anyhow!("{self} must be {what}")
    }
}

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)
    }
}
