//! The Secrets that a device names, as text.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;

use super::{Fault, Target};

pub struct Secrets<'a> {
    pub(super) find: &'a dyn Fn(&str) -> Option<Arc<Secret>>,
    pub(super) target: &'a Target,
}

/// Not `Debug`, nor is anything that holds its values.
pub struct Opened {
    pub name: String,
    /// `None` is a value that is not text. It does no harm under a key that is not read, as cert-manager's keystores are.
    values: BTreeMap<String, Option<String>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

impl Secrets<'_> {
    /// From the `credentialsSecret` of this driver's block.
    pub fn credentials(&self, driver: &str, template: &str) -> Result<Credentials, Fault> {
        self.open(&format!("{driver}.credentialsSecret"), template)?.credentials()
    }

    /// The Secret named by `template`, which is the value of `field`.
    pub fn open(&self, field: &str, template: &str) -> Result<Opened, Fault> {
        let name = self.target.fill(field, template)?;
        let secret = (self.find)(&name);
        Opened::read(field, name, secret.as_deref())
    }
}

impl Opened {
    pub fn read(field: &str, name: String, secret: Option<&Secret>) -> Result<Self, Fault> {
        let secret = secret.ok_or_else(|| {
            let message = format!("{field}: there is no Secret {name}; create it in fencepost's namespace");
            Fault::new("SecretMissing", message)
        })?;
        let values = secret.data.iter().flatten().map(|(key, bytes)| (key.clone(), decode(&bytes.0)));
        Ok(Self { name, values: values.collect() })
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    pub fn get(&self, key: &str) -> Result<&str, Fault> {
        self.optional(key)?.ok_or_else(|| {
            Fault::new("SecretInvalid", format!("Secret {} has no key {key}; add it", self.name))
        })
    }

    pub fn optional(&self, key: &str) -> Result<Option<&str>, Fault> {
        let not_text = || {
            let fix = "save it as UTF-8, and in PEM form if it is a certificate or a private key";
            Fault::new("SecretInvalid", format!("key {key} of Secret {} is not text; {fix}", self.name))
        };
        self.values.get(key).map(|text| text.as_deref().ok_or_else(not_text)).transpose()
    }

    pub fn credentials(&self) -> Result<Credentials, Fault> {
        Ok(Credentials {
            username: self.get("username")?.to_owned(),
            password: self.get("password")?.to_owned(),
        })
    }
}

impl Credentials {
    pub fn white_space_hint(&self) -> String {
        white_space_hint([("password", &*self.password), ("username", &*self.username)])
    }
}

/// Words to add to a rejected login, or none. White space is sent as it is, since a password may really have it.
pub fn white_space_hint<'a>(values: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let padded = values.into_iter().find(|(_, value)| value.trim() != *value);
    padded.map(|(name, _)| format!(" (the {name} begins or ends with white space)")).unwrap_or_default()
}

/// The text of a file, without its byte-order mark and the newline that `echo` and editors end it with. `None` if it is
/// not text: a password with a guessed character would cost a failed login.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text);
    (!is_malformed && !text.contains('\0')).then(|| text.to_owned())
}
