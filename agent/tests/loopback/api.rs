//! An API server that gives set answers. Its watches never say anything, like those of a node that was cut off.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use fencepost_agent::standing::Reader;
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;

pub const POD: &str = "/api/v1/namespaces/default/pods/agent";
pub const RECORD: &str = "/apis/fencepost.dev/v1alpha1/nodewatchdogs/n1";
pub const READY: &str = "/readyz";

#[derive(Default)]
struct Script {
    answers: HashMap<String, (u16, String)>,
    reads: HashMap<String, usize>,
    patches: Vec<Value>,
}

pub struct Api {
    script: Arc<Mutex<Script>>,
    config: kube::Config,
    pub token: NamedTempFile,
}

impl Api {
    /// It is ready, the agent's pod runs, and generation 1 is Armed.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (script, token) = (Arc::<Mutex<Script>>::default(), NamedTempFile::new().unwrap());
        tokio::spawn(
            axum::serve(listener, Router::new().fallback(answer).with_state(script.clone())).into_future(),
        );
        let mut config = kube::Config::new(url.parse().unwrap());
        config.auth_info.token_file = Some(token.path().display().to_string());
        let api = Self { script, config, token };
        api.token_expires_in(3_600);
        api.set(READY, 200, "ok");
        api.set(POD, 200, json!({"metadata": {"uid": "pod"}}));
        api.set(RECORD, 200, record(1, "Armed"));
        api
    }

    pub fn set(&self, path: &str, code: u16, body: impl ToString) {
        self.script.lock().unwrap().answers.insert(path.into(), (code, body.to_string()));
    }

    pub fn refuse(&self, path: &str, code: u16, reason: &str) {
        self.set(path, code, json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason}));
    }

    pub fn token_expires_in(&self, seconds: i64) {
        let claims = json!({"exp": Timestamp::now().as_second() + seconds}).to_string();
        std::fs::write(&self.token, format!("head.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(claims)))
            .unwrap();
    }

    pub fn reads(&self, path: &str) -> usize {
        self.script.lock().unwrap().reads.get(path).copied().unwrap_or(0)
    }

    pub fn last_patch(&self) -> Option<Value> {
        self.script.lock().unwrap().patches.last().cloned()
    }

    pub fn reader(&self) -> Reader {
        Reader::new(self.config.clone(), crate::identity()).unwrap()
    }

    pub fn client(&self) -> kube::Client {
        self.config.clone().try_into().unwrap()
    }
}

pub fn record(generation: u64, phase: &str) -> Value {
    let spec = json!({
        "nodeUID": "node", "generation": generation, "bootID": "boot", "podUID": "pod",
        "timeoutSeconds": 3, "leaseMilliseconds": 5_000, "witnesses": [], "agentRights": "",
    });
    json!({"metadata": {"name": "n1"}, "spec": spec, "status": {"phase": phase}})
}

pub fn terminating_pod() -> Value {
    json!({"metadata": {"uid": "pod", "deletionTimestamp": "2026-01-01T00:00:00Z"}})
}

async fn answer(State(script): State<Arc<Mutex<Script>>>, method: Method, uri: Uri, body: Bytes) -> Response {
    if uri.query().is_some_and(|query| query.contains("watch=true")) {
        return Body::from_stream(futures::stream::pending::<std::io::Result<Bytes>>()).into_response();
    }
    let mut script = script.lock().unwrap();
    *script.reads.entry(uri.path().into()).or_default() += 1;
    let (code, answer) = script.answers.get(uri.path()).cloned().unwrap_or((404, "no such page".into()));
    if method == Method::PATCH && code == 200 {
        script.patches.push(serde_json::from_slice(&body).unwrap());
    }
    (StatusCode::from_u16(code).unwrap(), answer).into_response()
}
