//! One parameter of an agent, as it goes to its standard input.

use fencepost_core::fence_agent::{forbidden, is_credential, malformed, option};

use crate::drivers::Fault;

#[derive(PartialEq, Eq)]
pub struct Parameter {
    /// As the user spelled it: agents are particular about case and dashes.
    key: String,
    /// The same for every spelling of one option.
    pub option: String,
    pub value: String,
    pub from_secret: bool,
}

impl Parameter {
    pub fn new(key: &str, value: String, from_secret: bool) -> Result<Self, Fault> {
        match malformed(key, &value).or_else(|| forbidden(key, &value)) {
            Some(why) => Err(Fault::bad_parameter(format!("parameter {key:?} is refused: {why}"))),
            None => Ok(Self { key: key.to_owned(), option: option(key), value, from_secret }),
        }
    }

    pub fn is_credential(&self) -> bool {
        is_credential(&self.key)
    }

    pub fn line(&self) -> String {
        let Self { key, value, .. } = self;
        // Agents trim each line, then take one pair of quotes off the value.
        if value.starts_with('"') || value.trim() != value {
            return format!("{key}=\"{value}\"\n");
        }
        format!("{key}={value}\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::drivers::seeded())]

        #[test]
        fn an_agent_reads_back_one_parameter_with_the_very_value(
            key in r"password|ip|(?i:action)|[a-z]{1,2}[-_=\n ]?[a-z]?",
            value in "[a-z=#\"' \u{a0}é]{0,3}[\n\r\u{1c}\u{85}\u{2028}a-z]?[a\" ]?",
        ) {
            let Ok(parameter) = Parameter::new(&key, value.clone(), false) else { return Ok(()) };
            let line = parameter.line();
            // Python ends a line at each of these.
            assert_eq!(line.matches(['\n', '\r', '\u{1c}', '\u{85}', '\u{2028}']).count(), 1, "{line:?}");
            let (name, text) = line.trim().split_once('=').unwrap();
            let unquoted = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text);
            assert_eq!((name, unquoted), (key.as_str(), value.as_str()));
            assert!(!name.eq_ignore_ascii_case("action"));
        }
    }
}
