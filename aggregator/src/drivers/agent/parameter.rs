//! Which parameters an agent may be given. Writing a FenceDevice must not be a way to run code in the
//! aggregator, or to make a running machine read as Off.

use crate::drivers::Fault;

/// Agents take either name of each pair.
const ALIASES: [(&str, &str); 4] =
    [("ipaddr", "ip"), ("port", "plug"), ("login", "username"), ("passwd", "password")];

/// Agents quote these, or keep them off command lines.
const FREE_TEXT: [&str; 5] = ["password", "snmp_priv_passwd", "community", "cmd_prompt", "command_prompt"];

const SECRET_WORDS: [&str; 7] = ["passw", "secret", "token", "community", "apikey", "_key", "_kg"];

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
        let parameter = Self { key: key.to_owned(), option: option(key), value, from_secret };
        match parameter.malformed().or_else(|| parameter.forbidden()) {
            Some(why) => Err(Fault::bad_parameter(format!("parameter {key:?} is refused: {why}"))),
            None => Ok(parameter),
        }
    }

    pub fn is_credential(&self) -> bool {
        self.option == "username" || SECRET_WORDS.iter().any(|word| self.option.contains(word))
    }

    pub fn line(&self) -> String {
        let Self { key, value, .. } = self;
        // Agents trim each line, then take one pair of quotes off the value.
        if value.starts_with('"') || value.trim() != value {
            return format!("{key}=\"{value}\"\n");
        }
        format!("{key}={value}\n")
    }

    fn malformed(&self) -> Option<&'static str> {
        let Self { key, option, value, .. } = self;
        let in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
        let splits_words = |c: char| c.is_whitespace() || matches!(c, '\'' | '"' | '\\');
        if !key.starts_with(|c: char| c.is_ascii_alphabetic()) || !key.chars().all(in_name) {
            Some("a name begins with a letter, and holds only letters, digits, '_', '-' and '.'")
        } else if value.chars().any(|c| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')) {
            Some("its value has a newline or another control character")
        } else if FREE_TEXT.contains(&option.as_str()) {
            None
        } else if value.contains(splits_words) || value.starts_with(['-', '@']) {
            // `ip` and `username`, for two, go unquoted into the command lines of ssh and ipmitool.
            Some(
                "agents paste values into command lines, so only a password may hold a space, quote or \
                 backslash, or begin with '-' or '@'",
            )
        } else {
            None
        }
    }

    fn forbidden(&self) -> Option<&'static str> {
        let option = self.option.as_str();
        let ends_with = |endings: &[&str]| endings.iter().any(|ending| option.ends_with(ending));
        match option {
            "api_path" | "identity_file" | "status_file" => None,
            "method" if self.value.eq_ignore_ascii_case("onoff") => None,
            "action" | "option" | "operation" | "mode" | "method" | "help" | "version" => {
                Some("fencepost chooses the action; remove it")
            }
            "missing_as_off" | "network_fencing" | "record_only" => {
                Some("with it, Off would not mean that the machine has stopped; remove it")
            }
            "delay" => Some("the node could come back while the agent waits; remove it"),
            "plug_separator" => {
                Some("it could split one plug's name into several; separate plugs with commas")
            }
            "sudo" | "use_sudo" | "ssh_options" | "exec" | "openrc" | "runonfail" | "runonwarn" => {
                Some("it makes the agent run another program; remove it")
            }
            _ if ends_with(&["_script", "_path", "_command", "_cmd"]) => {
                Some("it makes the agent run another program; remove it")
            }
            _ if option == "debug" || ends_with(&["_file", "logfile"]) => {
                Some("it makes the agent read or write the aggregator's files; remove it")
            }
            _ => None,
        }
    }
}

pub fn option(key: &str) -> String {
    let key = key.to_ascii_lowercase().replace('-', "_");
    ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, option)| (*option).to_owned())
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
