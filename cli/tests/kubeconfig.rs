//! The command finds its cluster and its credentials where kubectl does.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

/// It resolves nowhere, so only a proxy can be asked for it.
const SERVER: &str = "https://api.cluster.invalid:6443";

fn write(folder: &Path, name: &str, config: Value) -> Result<PathBuf> {
    fs::write(folder.join(name), config.to_string())?;
    Ok(folder.join(name))
}

fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    })
}

/// What `fencepost status` first sends to `listener`, up to an empty line. Empty if it ends without connecting.
fn first_request(listener: &TcpListener, files: &[PathBuf], variables: &[(&str, &str)]) -> Result<String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fencepost"));
    command.env_clear().env("KUBECONFIG", std::env::join_paths(files)?).envs(variables.iter().copied());
    let mut child = command.arg("status").stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    listener.set_nonblocking(true)?;
    while child.try_wait()?.is_none() {
        if let Ok((stream, _)) = listener.accept() {
            let lines = BufReader::new(stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
            return Ok(child.wait().map(|_| head)?);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let said = String::from_utf8(child.wait_with_output()?.stderr)?;
    ensure!(said.contains("cannot reach the cluster") || said.contains("did not answer"), "{said}");
    Ok(String::new())
}

#[test]
fn a_proxy_is_used_unless_kubectl_would_go_without() -> Result<()> {
    let (folder, proxy) = (tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0")?);
    let (address, url) = (proxy.local_addr()?.to_string(), format!("http://{}", proxy.local_addr()?));
    let cluster = |server: &str| json!({"server": server, "insecure-skip-tls-verify": true});
    let with_own_proxy = json!({"server": SERVER, "insecure-skip-tls-verify": true, "proxy-url": url});
    let closed = format!("https://{}", TcpListener::bind("127.0.0.1:0")?.local_addr()?);
    for (cluster, variables, is_used) in [
        (cluster(SERVER), vec![("HTTPS_PROXY", &*url)], true),
        (
            cluster(SERVER),
            vec![("https_proxy", &address), ("no_proxy", ",other.invalid,<local>,cluster.invalid:1")],
            true,
        ),
        (with_own_proxy, vec![("NO_PROXY", "*")], true),
        (cluster(SERVER), vec![("HTTPS_PROXY", &url), ("NO_PROXY", "cluster.invalid:6443")], false),
        (cluster(SERVER), vec![("HTTPS_PROXY", &url), ("NO_PROXY", "10.0.0.0/8, cluster.invalid,")], false),
        (cluster(&closed), vec![("HTTPS_PROXY", &url)], false),
    ] {
        let file = write(folder.path(), "config", kubeconfig(cluster, json!({})))?;
        let request = first_request(&proxy, &[file], &variables)?;
        assert_eq!(
            request.starts_with("CONNECT api.cluster.invalid:6443"),
            is_used,
            "{variables:?}: {request}"
        );
        assert_eq!(request.is_empty(), !is_used, "{variables:?}: {request}");
    }
    Ok(())
}

#[test]
fn credentials_come_from_a_plugin_oidc_or_a_token_file_and_from_any_of_several_files() -> Result<()> {
    // Its claims are {"exp":4102444800}.
    const ID_TOKEN: &str = "e30.eyJleHAiOjQxMDI0NDQ4MDB9.c2lnbmVk";
    let (folder, server) = (tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0")?);
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "from-a-plugin"}});
    let plugin = json!({"apiVersion": version, "command": "/bin/echo", "args": [credential.to_string()]});
    let oidc = json!({"name": "oidc", "config": {"id-token": ID_TOKEN}});
    fs::write(folder.path().join("clean"), "from-a-file")?;
    fs::write(folder.path().join("saved"), "\u{feff}from-notepad\r\n")?;
    for (user, token) in [
        (json!({"exec": plugin}), "from-a-plugin"),
        (json!({"auth-provider": oidc}), ID_TOKEN),
        (json!({"tokenFile": "clean"}), "from-a-file"),
        (json!({"tokenFile": "saved"}), "from-notepad"),
    ] {
        let mut rest = kubeconfig(json!({"server": format!("http://{}", server.local_addr()?)}), user);
        let users = json!({"current-context": "", "users": rest["users"].take()});
        let files = [
            folder.path().join("absent"),
            write(folder.path(), "users", users)?,
            write(folder.path(), "rest", rest)?,
        ];
        let request = first_request(&server, &files, &[])?;
        assert!(request.contains(&format!("Bearer {token}")), "{request}");
    }
    Ok(())
}
