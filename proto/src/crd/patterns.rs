//! What the API server takes as a name, a label or an address, for programs that make resources.

pub const NAME: &str = "[a-z0-9]([-a-z0-9.]*[a-z0-9])?";
pub const LABEL_KEY: &str =
    "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
pub const LONGEST_LABEL_KEY: u32 = 253 + 1 + 63;
pub const LABEL_VALUE: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";
pub const TEMPLATE_KIND: &str = "^[A-Za-z][-A-Za-z0-9]*Template$";
pub const AGENT: &str = "^fence_[a-z0-9_]+$";
pub const REDFISH_SCHEME: &str =
    "(?i:https?|(redfish|redfish-virtualmedia|(idrac|ilo5)-(redfish|virtualmedia))([+]https?)?)";
/// The addresses among those that mean HTTP with no TLS.
pub const PLAIN_HTTP: &str = "^(?i:([-a-z0-9]+[+])?http)://";
/// In the name, in lower case, of a fence agent's parameter that holds a secret.
pub const SECRET_PARAMETER: &str = "passw|passphrase|pwd|secret|token|community|apikey|[-_]key|[-_]kg";
/// In a value such as `https://user:password@host`.
pub const URL_WITH_PASSWORD: &str = "://[^/@]*:[^/@]*@";
/// Go's durations, without a sign.
pub const DURATION: &str = "^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$";
