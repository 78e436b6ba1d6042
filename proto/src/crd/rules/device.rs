//! The rules of a FenceDevice.

use schemars::Schema;
use serde_json::json;

use super::{Rule, no_entry, rule, text};
use crate::crd::patterns::{AGENT, PLAIN_HTTP, REDFISH_SCHEME, SECRET_PARAMETER, URL_WITH_PASSWORD};

const PLACEHOLDER: &str = "[$][{](nodeName|instanceID)[}]";
const DRIVERS: [&str; 7] = ["redfish", "ipmi", "proxmox", "vsphere", "ec2", "agent", "networkFence"];
const HOST: &str = r"([A-Za-z0-9][-A-Za-z0-9._]*|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?";
const MOST_BMCS: u32 = 3000;
const MOST_SERVERS: u32 = 16;
/// The driver refuses these too, and more, also in a Secret. Its refusal shows in the device's status.
const CHANGES_THE_ACTION: &str = "key.lowerAscii() in ['action', 'option', 'operation', 'mode', 'help', 'version'] \
                                  || key.lowerAscii() == 'method' && !self[key].matches('^(?i)onoff$')";

pub fn spec(schema: &mut Schema) {
    rule("has(self.nodeName) != has(self.nodeSelector)", "set exactly one of nodeName and nodeSelector")
        .add_to(schema);
    let drivers = DRIVERS.map(|driver| format!("has(self.{driver})")).join(", ");
    let message = format!("set exactly one of {}", DRIVERS.join(", "));
    rule(format!("[{drivers}].filter(isSet, isSet).size() == 1"), message).add_to(schema);

    let why =
        "must use ${nodeName} or ${instanceID} with a nodeSelector, or all its nodes would share one switch";
    for bmc in ["redfish", "ipmi"] {
        let is_shared = format!(
            "has(self.{bmc}) && has(self.{bmc}.address) && !self.{bmc}.address.matches('{PLACEHOLDER}')"
        );
        rule(format!("!(has(self.nodeSelector) && {is_shared})"), why)
            .at(&format!(".{bmc}.address"))
            .add_to(schema);
    }
    let parameters = format!(
        "has(self.agent.parameters) \
         && self.agent.parameters.exists(key, self.agent.parameters[key].matches('{PLACEHOLDER}')) \
         || has(self.agent.parametersSecret) && self.agent.parametersSecret.matches('{PLACEHOLDER}')"
    );
    rule(format!("!has(self.nodeSelector) || !has(self.agent) || {parameters}"), why)
        .at(".agent.parameters")
        .add_to(schema);
    no_new_plain_http().at(".redfish.address").add_to(schema);
}

/// For a rule that a stored device may break, and that lets it keep its value. Before Kubernetes 1.33, a plain rule
/// would refuse every update of such a device's status.
fn with_optional_old_self(Rule(mut rule): Rule) -> Rule {
    rule.optional_old_self = Some(true);
    Rule(rule)
}

fn no_new_plain_http() -> Rule {
    let is_allowed = format!(
        "!has(self.redfish) || !has(self.redfish.address) || !self.redfish.address.matches('{PLAIN_HTTP}') \
         || self.redfish.?insecureSkipVerify.orValue(false)"
    );
    let is_as_stored = "oldSelf.?redfish.?address.orValue('') == self.redfish.address \
                        && !oldSelf.?redfish.?insecureSkipVerify.orValue(false)";
    with_optional_old_self(rule(
        format!("{is_allowed} || {is_as_stored}"),
        "plain HTTP sends the password unencrypted: use HTTPS, or set insecureSkipVerify to accept that",
    ))
}

fn no_new_secret() -> Rule {
    let is_secret =
        format!("key.lowerAscii().matches('{SECRET_PARAMETER}') || self[key].matches('{URL_WITH_PASSWORD}')");
    let is_as_stored = "oldSelf.hasValue() && key in oldSelf.value() && oldSelf.value()[key] == self[key]";
    // The message cannot use an optional `oldSelf`, so it names any secret, new or not.
    let Rule(mut rule) = no_entry(
        &is_secret,
        "is a password or another secret: put it in the Secret that parametersSecret names",
    );
    rule.rule = format!("self.all(key, !({is_secret}) || {is_as_stored})");
    with_optional_old_self(Rule(rule))
}

pub fn one_way_to_trust(schema: &mut Schema) {
    rule(
        "[has(self.caSecret), has(self.certSHA256), has(self.insecureSkipVerify) && self.insecureSkipVerify]\
         .filter(isSet, isSet).size() <= 1",
        "set at most one of caSecret, certSHA256 and insecureSkipVerify",
    )
    .add_to(schema);
}

pub fn address(schema: &mut Schema) {
    let credentials = "^[^/]*//[^/]*@";
    let message = "must not hold credentials: put them in credentialsSecret";
    rule(format!("!self.matches('{credentials}')"), message).add_to(schema);

    let host = format!(r"(([-A-Za-z0-9._]|{PLACEHOLDER})+|\[[0-9A-Fa-f:.]+\])");
    let port = format!("(:([0-9]|{PLACEHOLDER}){{1,5}})?");
    let path = format!("(/([-A-Za-z0-9._~:%+=,@/]|{PLACEHOLDER})*)?");
    let message = "must be SCHEME://HOST[:PORT][/PATH], where SCHEME is https, http, or one of redfish, \
                   redfish-virtualmedia, idrac-redfish, idrac-virtualmedia, ilo5-redfish and ilo5-virtualmedia \
                   with an optional +http or +https; the only placeholders are ${nodeName} and ${instanceID}";
    text(&format!("{credentials}|^{REDFISH_SCHEME}://{host}{port}{path}$"), 1024, message)(schema);
}

pub fn ipmi_address(schema: &mut Schema) {
    let host = format!(r"(([A-Za-z0-9]|{PLACEHOLDER})([-A-Za-z0-9._]|{PLACEHOLDER})*|\[[0-9A-Fa-f:.]+\])");
    let message = "must be HOST[:PORT], with an IPv6 address in brackets; the only placeholders are ${nodeName} and \
                   ${instanceID}";
    text(&format!("^(?i:ipmi://)?{host}(:([0-9]|{PLACEHOLDER}){{1,5}})?$"), 300, message)(schema);
}

pub fn server(schema: &mut Schema) {
    text(&format!("^(?i:https?)://{HOST}(?i:/sdk|/api2/json)?/?$"), 300, "must be https://HOST[:PORT]")(
        schema,
    );
}

pub fn servers(schema: &mut Schema) {
    list(&format!("^(?i:https?)://{HOST}(?i:/api2/json)?/?$"), MOST_SERVERS, schema);
}

pub fn redfish_addresses(schema: &mut Schema) {
    list(&format!("^{REDFISH_SCHEME}://{HOST}(/[-A-Za-z0-9._~:%+=,/]*)?$"), MOST_BMCS, schema);
}

pub fn ipmi_addresses(schema: &mut Schema) {
    list(&format!("^(?i:ipmi://)?{HOST}$"), MOST_BMCS, schema);
}

/// The API server would not allow the cost of a rule on each item.
fn list(pattern: &str, most: u32, schema: &mut Schema) {
    schema.insert("items".into(), json!({"type": "string", "maxLength": 300, "pattern": pattern}));
    schema.insert("minItems".into(), 1.into());
    schema.insert("maxItems".into(), most.into());
    schema.insert("x-kubernetes-list-type".into(), "set".into());
}

pub fn address_or_list(schema: &mut Schema) {
    rule("has(self.address) != has(self.addresses)", "set exactly one of address and addresses")
        .at(".address")
        .add_to(schema);
}

pub fn bmcs(schema: &mut Schema) {
    address_or_list(schema);
    let message = "must hold no placeholder with addresses, since every BMC of the list is sent it";
    rule("!has(self.addresses) || !self.credentialsSecret.contains('${')", message)
        .at(".credentialsSecret")
        .add_to(schema);
}

pub fn region(schema: &mut Schema) {
    text("^[a-z]+(-[a-z]+)+-[0-9]+$", 32, "must be a region, such as eu-west-1")(schema);
}

pub fn object_name(schema: &mut Schema) {
    let pattern = format!("^([a-z0-9]|{PLACEHOLDER})([-a-z0-9.]|{PLACEHOLDER})*$");
    text(&pattern, 253, "must be the name of an object, which may hold ${nodeName} or ${instanceID}")(schema);
}

pub fn class_name(schema: &mut Schema) {
    text("^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", 253, "must be the name of a NetworkFenceClass")(schema);
}

pub fn fingerprint(schema: &mut Schema) {
    let message = "must be 64 hexadecimal digits, as openssl x509 -fingerprint -sha256 prints them";
    text(r"^([^=]*=)?[:\s]*([0-9A-Fa-f][:\s]*){64}$", 128, message)(schema);
}

pub fn agent_name(schema: &mut Schema) {
    text(AGENT, 64, "must be the name of a fence agent, such as fence_ipmilan, with no path")(schema);
}

/// An agent reads `key=value` lines, so a line break in either part would smuggle in another parameter.
pub fn parameters(schema: &mut Schema) {
    schema.insert("maxProperties".into(), 64.into());
    schema.insert("additionalProperties".into(), json!({"type": "string", "maxLength": 4096}));
    no_entry("!key.matches('^[a-zA-Z0-9_-]+$')", "is not a parameter name: use letters, digits, _ and -")
        .add_to(schema);
    no_entry(CHANGES_THE_ACTION, "would change the action, which fencepost chooses").add_to(schema);
    no_entry("self[key].matches('[[:cntrl:]]')", "has a newline or another control character in its value")
        .add_to(schema);
    no_new_secret().add_to(schema);
}
