//! Finding the cluster as kubectl does, where kube alone would differ.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;

const NO_PROXY: [&str; 2] = ["NO_PROXY", "no_proxy"];

/// kube refuses an entry that kubectl skips, such as an empty one or `<local>`. Call it before any thread starts.
#[allow(unsafe_code, reason = "kube reads this variable itself")]
pub fn tidy_no_proxy() {
    let is_address = |entry: &str| entry.split('/').next().is_some_and(|ip| ip.parse::<IpAddr>().is_ok());
    let is_host = |entry: &str| entry.parse::<Uri>().is_ok_and(|uri| uri.host().is_some());
    for name in NO_PROXY {
        let Ok(list) = env::var(name) else { continue };
        let entries: Vec<_> = match list.split([',', ' ']).any(|entry| entry == "*") {
            true => vec!["*"],
            false => list.split([',', ' ']).filter(|entry| is_address(entry) || is_host(entry)).collect(),
        };
        // SAFETY: there is no other thread yet.
        unsafe { env::set_var(name, entries.join(",")) }
    }
}

pub async fn load(file: Option<&Path>, context: Option<String>) -> Result<Config, KubeconfigError> {
    let mut kubeconfig = file.map_or_else(read_default, Kubeconfig::read_from)?;
    let mut own_proxy = None;
    if let Some(cluster) = cluster_of(&mut kubeconfig, context.as_ref()) {
        cluster.certificate_authority_data =
            pem_data(cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.as_deref());
        // `NO_PROXY` does not apply to it.
        own_proxy = cluster.proxy_url.clone().filter(|proxy| !proxy.is_empty());
    }
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
    decode_credentials(&mut config.auth_info);
    let proxy =
        own_proxy.or(config.proxy_url.filter(|_| !is_exempt(&config.cluster_url)).map(|it| it.to_string()));
    let with_scheme = |proxy: String| if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    config.proxy_url =
        proxy.map(|it| with_scheme(it).parse()).transpose().map_err(KubeconfigError::ParseProxyUrl)?;
    Ok(config)
}

/// A file in `KUBECONFIG` that does not exist is skipped, unless none does.
fn read_default() -> Result<Kubeconfig, KubeconfigError> {
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    let exists = |file: &PathBuf| !file.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let files: Vec<_> = env::split_paths(&list).filter(exists).collect();
    if files.is_empty() {
        return Kubeconfig::read();
    }
    files.iter().try_fold(Kubeconfig::default(), |merged, file| {
        let mut next = Kubeconfig::read_from(file)?;
        // kubectl writes an empty one, and looks on in the next file.
        next.current_context.take_if(|name| name.is_empty());
        merged.merge(next)
    })
}

fn cluster_of<'a>(kubeconfig: &'a mut Kubeconfig, context: Option<&String>) -> Option<&'a mut Cluster> {
    let context = context.or(kubeconfig.current_context.as_ref())?;
    let cluster = &kubeconfig.contexts.iter().find(|it| it.name == *context)?.context.as_ref()?.cluster;
    kubeconfig.clusters.iter_mut().find(|it| it.name == *cluster)?.cluster.as_mut()
}

/// kube takes a byte-order mark, and a token file's last newline, for a part of the credentials.
fn decode_credentials(user: &mut AuthInfo) {
    user.client_certificate_data =
        pem_data(user.client_certificate_data.as_deref(), user.client_certificate.as_deref());
    let key = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    user.client_key_data = pem_data(key, user.client_key.as_deref()).map(Into::into);
    if let Some(Ok(bytes)) = user.token_file.as_ref().filter(|_| user.token.is_none()).map(fs::read) {
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        // A file that kube can use is left to it, since it reads that again when the token is renewed.
        user.token = (text.trim().as_bytes() != bytes).then(|| text.trim().into());
    }
}

/// A `-data` field with the text of that field, or else of its file. What cannot be read is left for kube to report.
fn pem_data(data: Option<&str>, file: Option<&str>) -> Option<String> {
    let bytes = match data.map(|data| BASE64_STANDARD.decode(data)) {
        Some(Ok(bytes)) => bytes,
        Some(Err(_)) => return data.map(str::to_owned),
        None => fs::read(file?).ok()?,
    };
    // Files that were joined keep a mark each.
    Some(BASE64_STANDARD.encode(encoding_rs::UTF_8.decode(&bytes).0.replace('\u{feff}', "")))
}

/// This machine, a subdomain or an address and port in `NO_PROXY`, and a server that is not HTTPS.
fn is_exempt(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local =
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let list =
        NO_PROXY.iter().find_map(|name| env::var(name).ok().filter(|it| !it.is_empty())).unwrap_or_default();
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let hosts = list.split(',').map(|entry| entry.trim_end_matches(&port).trim_matches(['[', ']']));
    let matcher = Matcher::builder().all("any").no(Vec::from_iter(hosts).join(",")).build();
    is_local || server.scheme_str() != Some("https") || matcher.intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn certificates_and_keys_with_a_byte_order_mark_read_like_clean_ones() {
        const PEM: &str = "-----BEGIN CERTIFICATE-----\nAQ==\n-----END CERTIFICATE-----\n";
        let (folder, marked) = (tempfile::tempdir().unwrap(), format!("\u{feff}{PEM}").repeat(2));
        let user = json!({"client-certificate": "utf16", "client-key-data": BASE64_STANDARD.encode(&marked)});
        let kubeconfig = json!({
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": "HTTPS://LOCALHOST", "certificate-authority": "utf16"}}],
            "users": [{"name": "it", "user": user}],
        });
        let utf16 = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
        fs::write(folder.path().join("utf16"), utf16).unwrap();
        fs::write(folder.path().join("config"), format!("\u{feff}{kubeconfig}")).unwrap();

        let config = load(Some(&folder.path().join("config")), Some("it".into())).await.unwrap();
        let (user, clean) = (config.auth_info, BASE64_STANDARD.encode(PEM.repeat(2)));
        assert_eq!(config.cluster_url.scheme_str(), Some("https"));
        assert_eq!(config.root_cert, Some(vec![vec![1]; 2]));
        assert_eq!(user.client_key_data.unwrap().expose_secret(), clean);
        assert_eq!(user.client_certificate_data, Some(clean));
    }
}
