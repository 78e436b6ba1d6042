//! AWS' query protocol, signed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::RequestBuilder;
use reqwest::header::CONTENT_TYPE;
use roxmltree::Document;

use super::role::Role;
use crate::drivers::api::{Api, Reply};
use crate::drivers::fleet::NOT_PERMITTED;
use crate::drivers::secrets::white_space_hint;
use crate::drivers::tls::Trust;
use crate::drivers::xml::Element;
use crate::drivers::{Allowed, Fault};

/// The reason when a dry run would have succeeded.
pub const WOULD_SUCCEED: &str = "DryRunOperation";
const FORM: &str = "application/x-www-form-urlencoded";

pub type Environment = BTreeMap<String, String>;

pub struct Client {
    pub api: Api,
    pub region: String,
    pub environment: Arc<Environment>,
    key: Option<Credentials>,
    role: Role,
}

impl Client {
    pub fn new(
        region: String,
        key: Option<Credentials>,
        environment: Arc<Environment>,
    ) -> Result<Self, Fault> {
        Ok(Self { api: Api::new(&Trust::SystemRoots)?, region, environment, key, role: Role::default() })
    }

    /// Returns the answer's XML.
    pub async fn call(
        &self,
        action: &str,
        parameters: &[(&str, &str)],
        allowed: Option<Allowed<'_>>,
    ) -> Result<Reply, Fault> {
        let credentials = match &self.key {
            Some(key) => key.clone(),
            None => self.role.credentials(self).await.map_err(|fault| fault.ambiguous_if(false))?,
        };
        let (url, body) = (self.endpoint("ec2"), form(action, "2016-11-15", parameters));
        let signature = self.signature(&url, &body, credentials);
        let signature =
            signature.ok_or_else(|| Fault::bad_parameter(format!("cannot sign a request to {url}")))?;
        let request =
            signature.into_iter().fold(self.post(&url, body), |it, (name, value)| it.header(name, value));
        let reply = self.api.send(request, allowed).await?;
        let checked = self.check(action, &reply);
        if checked.as_ref().is_err_and(|fault| fault.reason == "LoginRejected") {
            self.role.forget().await;
        }
        checked.map(|()| reply)
    }

    pub fn post(&self, url: &str, form: String) -> RequestBuilder {
        self.api.client.post(url).header(CONTENT_TYPE, FORM).body(form)
    }

    /// Only the pod's environment can change it, so that no FenceDevice can have the pod's token sent elsewhere.
    pub fn endpoint(&self, service: &str) -> String {
        let own = format!("AWS_ENDPOINT_URL_{}", service.to_ascii_uppercase());
        let given = self.environment.get(&own).or(self.environment.get("AWS_ENDPOINT_URL"));
        let domain = if self.region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        given.cloned().unwrap_or_else(|| format!("https://{service}.{}.{domain}/", self.region))
    }

    fn signature(&self, url: &str, body: &str, credentials: Credentials) -> Option<Vec<(String, String)>> {
        let identity = credentials.into();
        let parameters = SigningParams::builder().identity(&identity).region(&self.region).name("ec2");
        let parameters =
            parameters.time(SystemTime::now()).settings(SigningSettings::default()).build().ok()?;
        let headers = [("content-type", FORM)].into_iter();
        let request =
            SignableRequest::new("POST", url, headers, SignableBody::Bytes(body.as_bytes())).ok()?;
        let (instructions, _) = sign(request, &parameters.into()).ok()?.into_parts();
        Some(instructions.headers().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    fn white_space_hint(&self) -> String {
        white_space_hint(self.key.iter().flat_map(|key| {
            [
                ("password", key.secret_access_key()),
                ("username", key.access_key_id()),
                ("sessionToken", key.session_token().unwrap_or_default()),
            ]
        }))
    }

    /// Most of AWS' own messages are left out. They differ with each request, and may quote its token.
    pub fn check(&self, action: &str, reply: &Reply) -> Result<(), Fault> {
        let document = parse(reply)?;
        let root = document.root_element();
        if reply.status.is_success() && root.tag_name().name().strip_suffix("Response") == Some(action) {
            return Ok(());
        }
        let code = root.text_at(&["Error", "Code"]).ok_or_else(|| reply.unreadable("AWS"))?;
        let (reason, fix) = match code {
            WOULD_SUCCEED => (WOULD_SUCCEED, ""),
            "AuthFailure"
            | "InvalidClientTokenId"
            | "SignatureDoesNotMatch"
            | "ExpiredToken"
            | "RequestExpired" => (
                "LoginRejected",
                &*format!(
                    "check the credentials{}, the node's clock, and that the account has this region",
                    self.white_space_hint()
                ),
            ),
            "InvalidIdentityToken" | "ExpiredTokenException" => {
                ("LoginRejected", "check the cluster's OIDC provider in IAM")
            }
            "AccessDenied" if action == "AssumeRoleWithWebIdentity" => {
                (NOT_PERMITTED, "check the role's trust policy")
            }
            "UnauthorizedOperation" | "AccessDenied" => (NOT_PERMITTED, "allow that in the IAM policy"),
            "RequestLimitExceeded" | "Throttling" => {
                ("Throttled", "it is tried again; if this lasts, raise the account's rate limits")
            }
            "InvalidInstanceID.NotFound" | "InvalidInstanceID.Malformed" => {
                ("NotFound", "that is no proof; check the region, the account and the Node's providerID")
            }
            _ => ("Refused", root.text_at(&["Error", "Message"]).unwrap_or_default()),
        };
        let message = format!("{action} in {} gave {code}: {fix}", self.region);
        Err(Fault::new(reason, message).ambiguous_if(reply.status.is_server_error()))
    }
}

pub fn form(action: &str, version: &str, parameters: &[(&str, &str)]) -> String {
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.extend_pairs([("Action", action), ("Version", version)]).extend_pairs(parameters).finish()
}

pub fn parse(reply: &Reply) -> Result<Document<'_>, Fault> {
    Document::parse(&reply.body).map_err(|_| reply.unreadable("AWS"))
}
