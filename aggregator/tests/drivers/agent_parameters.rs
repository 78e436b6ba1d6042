//! What an agent is given, and what it is never given.

use std::fs;

use serde_json::json;

use crate::support::{Device, PASSWORD, USERNAME, fault, yes};

/// Whether it comes from the spec or the Secret.
#[track_caller]
fn assert_refused(key: &str, value: &str) {
    let in_spec = Device::agent("fence_say", json!({key: value}));
    let in_secret = Device::agent("fence_say", json!({})).secret(key, value);
    for device in [in_spec, in_secret] {
        let message = fault(device.open(), "BadParameter");
        assert!(message.contains(&format!("{key:?}")), "{message}");
    }
}

#[tokio::test]
async fn options_go_on_standard_input_only_and_secrets_are_not_shown() {
    let folder = tempfile::tempdir().unwrap();
    let device = Device::agent("fence_record", json!({"folder": folder.path(), "plug": "${nodeName}"}))
        .secret("username", USERNAME)
        .secret("password", &format!("{PASSWORD}\n"));
    let message = fault(device.open().unwrap().power_off(&yes).await, "AgentFailed");
    assert!(message.ends_with("password=*** plug=n1 username=***"), "{message}");

    let given = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let folder = folder.path().display();
    let input = format!(
        "action=off\npower_timeout=150\nfolder={folder}\npassword={PASSWORD}\nplug=n1\nusername={USERNAME}\n"
    );
    assert_eq!(given("input"), input);
    assert_eq!(given("arguments"), "");
    assert_eq!(
        given("environment"),
        "LC_ALL=C.UTF-8\nPATH=/usr/sbin:/usr/bin:/sbin:/bin\nPYTHONWARNINGS=ignore\n"
    );
}

#[test]
fn a_parameter_that_changes_the_action_or_the_meaning_of_off_is_refused_by_name() {
    for key in
        ["action", "Action", "option", "operation", "missing_as_off", "missing-as-off", "network-fencing"]
    {
        assert_refused(key, "1");
    }
    assert_refused("method", "cycle");
    assert_refused("delay", "5");
    assert_refused("plug_separator", "n");
    Device::agent("fence_say", json!({"method": "onoff"})).open().unwrap();
}

#[test]
fn a_parameter_that_runs_a_program_or_names_a_file_is_refused_by_name() {
    let programs =
        ["password_script", "passwd-script", "snmp_priv_passwd_script", "ipmitool_path", "ssh-path"];
    let others = ["sudo", "use-sudo", "ssh_options", "exec", "openrc", "runonfail"];
    let files = ["debug", "debug-file", "logfile", "cookie_file", "token_file"];
    for key in [&programs[..], &others, &files].concat() {
        assert_refused(key, "1");
    }
    Device::agent("fence_say", json!({"api_path": "/rest", "identity_file": "/keys/id"})).open().unwrap();
}

#[test]
fn a_parameter_cannot_hold_another() {
    for separator in ["\n", "\r", "\u{85}", "\u{2028}"] {
        assert_refused("password", &format!("{PASSWORD}{separator}action=on"));
    }
    fault(Device::agent("fence_say", json!({"password": "a\0b"})).open(), "BadParameter");
    fault(Device::agent("fence_say", json!({})).secret("password", "a\0b").open(), "SecretInvalid");
    assert_refused("password", "two-newlines\n\n");
    for key in ["a\naction", "action=on", " action", "--action", "#a", ""] {
        assert_refused(key, "1");
    }
}

#[test]
fn a_value_cannot_add_words_to_a_command_line() {
    for value in ["bmc.test chassis power off", "-v", "a'b", "a\"b", "a\\b", "@file"] {
        assert_refused("ip", value);
        assert_refused("username", value);
        Device::agent("fence_say", json!({})).secret("passwd", value).open().unwrap();
    }
}

#[test]
fn a_parameter_given_twice_is_refused() {
    fault(Device::agent("fence_say", json!({"plug": "1", "port": "2"})).open(), "BadParameter");
    fault(Device::agent("fence_say", json!({"ip": "a"})).secret("ipaddr", "b").open(), "BadParameter");
}

#[test]
fn only_power_agents_in_the_folder_can_be_named() {
    for name in ["sh", "fence_", "fence_Say", "fence_a/../fence_say", "../agents/fence_say", "fence_scsi"] {
        assert!(fault(Device::agent(name, json!({})).open(), "BadParameter").contains("agent.name"));
    }
}

#[test]
fn a_bad_timeout_is_refused() {
    for timeout in ["30", "0s", "-1s", "2h", "PT90S"] {
        let device = Device::agent("fence_say", json!({})).timeout(timeout);
        assert!(fault(device.open(), "BadParameter").contains("agent.timeout"));
    }
    for timeout in ["1m30s", "30s1m", "0.5m"] {
        Device::agent("fence_say", json!({})).timeout(timeout).open().unwrap();
    }
}
