//! The pod's own role, by IRSA or EKS Pod Identity. The node's role and its metadata service are never used.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use jiff::Timestamp;
use reqwest::header::AUTHORIZATION;
use serde_json::Value;
use tokio::sync::Mutex;

use super::client::{Client, form, parse};
use crate::drivers::Fault;
use crate::drivers::secrets::decode;
use crate::drivers::xml::Element;

/// A check comes by before then, so a fence seldom has to.
const RENEW_BEFORE: Duration = Duration::from_secs(10 * 60);
/// Pod Identity may hand out the same ones again.
const RENEW_AT_MOST_EVERY: Duration = Duration::from_secs(30);

/// The credentials, and when they were last asked for.
#[derive(Default)]
pub struct Role(Mutex<Option<(Credentials, SystemTime)>>);

impl Role {
    pub async fn credentials(&self, client: &Client) -> Result<Credentials, Fault> {
        let (mut kept, now) = (self.0.lock().await, SystemTime::now());
        let lasts =
            |credentials: &Credentials, time| credentials.expiry().is_some_and(|end| end > now + time);
        let usable = kept.take().filter(|(credentials, _)| lasts(credentials, Duration::ZERO));
        kept.clone_from(&usable);
        let credentials = match usable {
            Some((old, asked_at)) if lasts(&old, RENEW_BEFORE) || now < asked_at + RENEW_AT_MOST_EVERY => {
                return Ok(old);
            }
            Some((old, _)) => fetch(client).await.unwrap_or(old),
            None => fetch(client).await?,
        };
        *kept = Some((credentials.clone(), now));
        Ok(credentials)
    }

    pub async fn forget(&self) {
        self.0.lock().await.take();
    }
}

async fn fetch(client: &Client) -> Result<Credentials, Fault> {
    let pair = |first: &str, second: &str| client.environment.get(first).zip(client.environment.get(second));
    if let Some((role, token_file)) = pair("AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE") {
        return by_web_identity(client, role, &token(token_file).await?).await;
    }
    if let Some((url, token_file)) =
        pair("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
    {
        return by_pod_identity(client, url, &token(token_file).await?).await;
    }
    Err(Fault::new(
        "NoCredentials",
        "the aggregator's pod has no role; give its ServiceAccount one by IRSA or Pod Identity and restart it, or set \
         ec2.credentialsSecret",
    ))
}

/// The kubelet replaces the file from time to time.
async fn token(file: &str) -> Result<String, Fault> {
    let unreadable = |why: &str| Fault::new("NoCredentials", format!("cannot read {file}: {why}"));
    let bytes = tokio::fs::read(file).await.map_err(|error| unreadable(&error.to_string()))?;
    Ok(decode(&bytes).ok_or_else(|| unreadable("it is not UTF-8 text"))?.trim().to_owned())
}

async fn by_web_identity(client: &Client, role: &str, token: &str) -> Result<Credentials, Fault> {
    const ACTION: &str = "AssumeRoleWithWebIdentity";
    let parameters = [("RoleArn", role), ("RoleSessionName", "fencepost"), ("WebIdentityToken", token)];
    let request = client.post(&client.endpoint("sts"), form(ACTION, "2011-06-15", &parameters));
    let reply = client.api.send(request, None).await?;
    client.check(ACTION, &reply)?;
    let document = parse(&reply)?;
    let fields = ["AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration"];
    credentials(fields.map(|name| document.root().text_at(&[name]))).ok_or_else(|| reply.unreadable("STS"))
}

async fn by_pod_identity(client: &Client, url: &str, token: &str) -> Result<Credentials, Fault> {
    let reply = client.api.send(client.api.client.get(url).header(AUTHORIZATION, token), None).await?;
    let body: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    let fields = ["AccessKeyId", "SecretAccessKey", "Token", "Expiration"];
    credentials(fields.map(|name| body[name].as_str())).ok_or_else(|| {
        let fix = "check the ServiceAccount's association, and the role's trust policy";
        Fault::new("NoCredentials", format!("the Pod Identity agent gave none ({}); {fix}", reply.status))
    })
}

fn credentials([id, secret, token, expiry]: [Option<&str>; 4]) -> Option<Credentials> {
    let expiry = expiry?.parse::<Timestamp>().ok()?.into();
    Some(Credentials::new(id?, secret?, Some(token?.to_owned()), Some(expiry), "role"))
}
