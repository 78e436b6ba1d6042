//! Every user of this machine can connect to its loopback. Only those who have the token get the page.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use fencepost_proto::web::error_page;

const PARAMETER: &str = "token";

pub struct Token {
    secret: String,
    /// A browser shares cookies between the ports of a host, so each port needs its own name.
    cookie: String,
}

impl Token {
    pub fn new(port: u16) -> Result<Self> {
        let mut bytes = [0; 24];
        aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("the system gives no random numbers"))?;
        let secret = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { secret, cookie: format!("fencepost-{port}") })
    }

    pub fn query(&self) -> String {
        format!("{PARAMETER}={}", self.secret)
    }

    /// Each of `pairs` is `NAME=VALUE`.
    fn is_among<'a>(&self, pairs: impl Iterator<Item = &'a str>, name: &str) -> bool {
        pairs.filter_map(|pair| pair.trim().split_once('=')).any(|(key, value)| {
            key == name && verify_slices_are_equal(value.as_bytes(), self.secret.as_bytes()).is_ok()
        })
    }
}

/// The token comes in the first address, and from then on in a cookie.
pub async fn require(State(token): State<Arc<Token>>, request: Request, next: Next) -> Response {
    if token.is_among(request.uri().query().unwrap_or_default().split('&'), PARAMETER) {
        // A browser would hold back a Strict cookie when it follows a link from elsewhere, such as an alert.
        let cookie = format!("{}={}; Path=/; HttpOnly; SameSite=Lax", token.cookie, token.secret);
        return ([(header::SET_COOKIE, cookie)], next.run(request).await).into_response();
    }
    // Other servers on this host may have set cookies that are not ASCII.
    let headers = request.headers().get_all(header::COOKIE);
    let cookies = headers.iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b';'));
    if token.is_among(cookies.filter_map(|cookie| str::from_utf8(cookie).ok()), &token.cookie) {
        return next.run(request).await;
    }
    // A shared link holds no token. It opens by itself once this browser has the cookie.
    let why = "first open the address that your own `fencepost ui` printed, which has a new token each time it starts. \
               This page then loads by itself";
    ([(header::REFRESH, "2")], error_page(StatusCode::FORBIDDEN, why)).into_response()
}
