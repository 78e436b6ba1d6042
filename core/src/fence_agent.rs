//! Which ClusterLabs fence agents may be run, and with which parameters. Writing a FenceDevice must not be a way
//! to run code in the aggregator, or to make a running machine read as Off.

/// Their Off is a closed switch port, a revoked key or a posted message. The machine may be running.
const NOT_POWER: [&str; 12] = [
    "aws_vpc_net",
    "brocade",
    "cisco_mds",
    "compute",
    "evacuate",
    "heuristics_ping",
    "ifmib",
    "kdump",
    "mpath",
    "sanbox2",
    "sbd",
    "scsi",
];

/// `fence_ipmilan` under each of its names. It asks for the power of the chassis.
const IPMI: [&str; 7] = ["idrac", "ilo3", "ilo4", "ilo5", "imm", "ipmilan", "ipmilanplus"];
/// These say Off only of an outlet that is off.
const EXACT_OUTLETS: [&str; 8] =
    ["apc", "cyberpower_ssh", "eaton_snmp", "eaton_ssh", "netio", "raritan", "raritan_px3", "wti"];
/// These are not known to tell Off from a state that they do not know.
const OTHER_OUTLETS: [&str; 9] =
    ["apc_snmp", "cdu", "emerson", "eps", "epsr2", "ipdu", "lindy_pdu", "shelly", "tripplite_snmp"];

/// Their machines can be suspended, and they call that Off, or are not known to tell the two apart.
const SUSPENDABLE: [&str; 26] = [
    "aliyun",
    "amt",
    "amt_ws",
    "aws",
    "azure_arm",
    "gce",
    "ibm_powervs",
    "ibm_vpc",
    "kubevirt",
    "ldom",
    "lpar",
    "nutanix_ahv",
    "openstack",
    "ovm",
    "pve",
    "rhevm",
    "skalar",
    "vbox",
    "virsh",
    "virt",
    "vmware",
    "vmware_rest",
    "vmware_soap",
    "vmware_vcloud",
    "xenapi",
    "xvm",
];

/// Agents take either name of each pair.
const ALIASES: [(&str, &str); 4] =
    [("ipaddr", "ip"), ("port", "plug"), ("login", "username"), ("passwd", "password")];

/// Agents quote these, or keep them off command lines.
const FREE_TEXT: [&str; 5] = ["password", "snmp_priv_passwd", "community", "cmd_prompt", "command_prompt"];

const SECRET_WORDS: [&str; 7] = ["passw", "secret", "token", "community", "apikey", "_key", "_kg"];

fn is_among(agent: &str, kinds: &[&str]) -> bool {
    agent.strip_prefix("fence_").is_some_and(|kind| kinds.contains(&kind))
}

pub fn switches_power(agent: &str) -> bool {
    !is_among(agent, &NOT_POWER)
}

/// The allow-list: agents whose Off means that the machine has no power. `fence_redfish` is not on it, since it
/// reads no chassis, and sends no power-off to a system that reads Off.
pub fn reads_true_power(agent: &str) -> bool {
    is_among(agent, &IPMI) || is_among(agent, &EXACT_OUTLETS)
}

/// A machine that is being suspended is silent, reads On, ignores a power-off, and then reads Off. Through these
/// agents, that looks just like a power-off that has worked.
pub fn may_meet_suspension(agent: &str) -> bool {
    is_among(agent, &SUSPENDABLE)
}

/// These hand `ipmitool` the password as an argument, so fencepost runs that itself in their place.
pub fn speaks_ipmi(agent: &str) -> bool {
    is_among(agent, &IPMI)
}

/// Whether an IPMI agent speaks version 2.0, with this value of its parameter `lanplus`.
pub fn speaks_ipmi_2(agent: &str, lanplus: Option<&str>) -> bool {
    let is_set = |value: &str| ["1", "yes", "on", "true"].iter().any(|yes| value.eq_ignore_ascii_case(yes));
    is_among(agent, &["ilo3", "ilo4", "ilo5", "ipmilanplus"])
        || (speaks_ipmi(agent) && lanplus.is_some_and(is_set))
}

pub fn switches_outlets(agent: &str) -> bool {
    is_among(agent, &EXACT_OUTLETS) || is_among(agent, &OTHER_OUTLETS)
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

pub fn is_credential(key: &str) -> bool {
    option(key) == "username" || is_secret(key)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_agents_that_are_known_to_read_true_power_are_on_the_allow_list() {
        assert!(["fence_ipmilan", "fence_idrac", "fence_apc"].into_iter().all(reads_true_power));
        let others = ["fence_vmware_rest", "fence_virsh", "fence_lpar", "fence_redfish", "fence_unheard_of"];
        assert!(!others.into_iter().any(reads_true_power));
    }
}
