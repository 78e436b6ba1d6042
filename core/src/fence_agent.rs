//! Which ClusterLabs fence agents may be run, and with which parameters. Writing a FenceDevice must not be a way
//! to run code in the aggregator, or to make a running machine read as Off.

/// Their Off is a closed switch port, a revoked key or a posted message. The machine may be running.
const NOT_POWER: [&str; 9] =
    ["brocade", "cisco_mds", "compute", "evacuate", "ifmib", "mpath", "sanbox2", "sbd", "scsi"];

/// Agents take either name of each pair.
const ALIASES: [(&str, &str); 4] =
    [("ipaddr", "ip"), ("port", "plug"), ("login", "username"), ("passwd", "password")];

/// Agents quote these, or keep them off command lines.
const FREE_TEXT: [&str; 5] = ["password", "snmp_priv_passwd", "community", "cmd_prompt", "command_prompt"];

const SECRET_WORDS: [&str; 7] = ["passw", "secret", "token", "community", "apikey", "_key", "_kg"];

pub fn switches_power(agent: &str) -> bool {
    !agent.strip_prefix("fence_").is_some_and(|kind| NOT_POWER.contains(&kind))
}

/// The same for every spelling of one option.
pub fn option(key: &str) -> String {
    let key = key.to_ascii_lowercase().replace('-', "_");
    ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, option)| (*option).to_owned())
}

pub fn is_secret(key: &str) -> bool {
    let option = option(key);
    SECRET_WORDS.iter().any(|word| option.contains(word))
}

/// Why an agent could not read the parameter back as it is.
pub fn malformed(key: &str, value: &str) -> Option<&'static str> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
    let splits_words = |c: char| c.is_whitespace() || matches!(c, '\'' | '"' | '\\');
    if !key.starts_with(|c: char| c.is_ascii_alphabetic()) || !key.chars().all(in_name) {
        Some("a name begins with a letter, and holds only letters, digits, '_', '-' and '.'")
    } else if value.chars().any(|c| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')) {
        Some("its value has a newline or another control character")
    } else if FREE_TEXT.contains(&option(key).as_str()) {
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

/// Why no agent may be given the parameter.
pub fn forbidden(key: &str, value: &str) -> Option<&'static str> {
    let option = option(key);
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| option.ends_with(ending));
    match option.as_str() {
        "api_path" | "identity_file" | "status_file" => None,
        "method" if value.eq_ignore_ascii_case("onoff") => None,
        "action" | "option" | "operation" | "mode" | "method" | "help" | "version" => {
            Some("fencepost chooses the action; remove it")
        }
        "missing_as_off" | "network_fencing" | "record_only" => {
            Some("with it, Off would not mean that the machine has stopped; remove it")
        }
        "delay" => Some("the node could come back while the agent waits; remove it"),
        "plug_separator" => Some("it could split one plug's name into several; separate plugs with commas"),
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
