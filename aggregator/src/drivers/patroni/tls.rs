//! Which certificate a Patroni member must show, and which one it is shown.

use std::sync::Arc;

use fencepost_proto::crd::PatroniTlsSpec;
use kube::Client;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};

use super::{MemberPod, secrets};
use crate::drivers::Fault;
use crate::drivers::tls::{self, Trust, Verifier, bundle, certificates, invalid_pem};
use crate::net::PROVIDER;

/// For plain HTTP, where reqwest still needs a TLS configuration.
pub fn trust_nobody() -> Result<ClientConfig, Fault> {
    Ok(tls::builder(PROVIDER.clone())?.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

pub async fn config(
    client: &Client,
    spec: &PatroniTlsSpec,
    member: &MemberPod<'_>,
) -> Result<ClientConfig, Fault> {
    let ca = secrets::open(client, member.namespace, "patroni.tls.caSecret", &spec.ca_secret).await?;
    // The name is not in the URL. The URL holds the pod's address, so no name can send a request elsewhere.
    let (name, given) = (Some(server_name(spec, member)?), bundle(&ca)?);
    if given.roots.is_empty() {
        return Err(invalid_pem(&ca, "ca.crt", "certificates"));
    }
    let verifier = Verifier { trust: Trust::Authorities(given), name, explain: |error, _, _| error };
    let builder =
        tls::builder(PROVIDER.clone())?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some(name) = &spec.client_secret else { return Ok(builder.with_no_client_auth()) };

    let identity = secrets::open(client, member.namespace, "patroni.tls.clientSecret", name).await?;
    let no_key = || invalid_pem(&identity, "tls.key", "the certificate's private key");
    let key =
        PrivateKeyDer::from_pem_slice(tls::pem(&identity, "tls.key")?.as_bytes()).map_err(|_| no_key())?;
    builder.with_client_auth_cert(certificates(&identity, "tls.crt")?, key).map_err(|_| no_key())
}

fn server_name(spec: &PatroniTlsSpec, member: &MemberPod<'_>) -> Result<ServerName<'static>, Fault> {
    let Some(template) = &spec.server_name else { return Ok(member.address.ip().into()) };
    let name = (template.replace("${pod}", member.pod).replace("${namespace}", member.namespace))
        .replace("${cluster}", member.cluster.unwrap_or("${cluster}"));
    ServerName::try_from(name.clone()).map_err(|_| {
        Fault::bad_parameter(format!("patroni.tls.serverName gives {name}, which is no DNS name"))
    })
}
