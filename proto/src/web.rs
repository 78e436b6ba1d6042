//! The web page's rules, which both the aggregator and `fencepost ui` keep.

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

/// A header on every page: `true` from the leader, and `false` from any other replica.
pub const LEADS: &str = "fencepost-leads";

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// Lets through only a GET that is addressed to loopback. Any site can point a name of its own at 127.0.0.1,
/// and a browser would then let it read the answers.
pub async fn guard(request: Request, next: Next) -> Response {
    let mut response = if !names_loopback(&request) {
        (StatusCode::FORBIDDEN, "this page answers only as localhost, 127.0.0.1 or [::1]").into_response()
    } else if request.method() != Method::GET {
        (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "GET")], "this page is read-only").into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn names_loopback(request: &Request) -> bool {
    // HTTP/2 has the name in the URI, and HTTP/1 in a header.
    let in_header = || Authority::try_from(request.headers().get(header::HOST)?.as_bytes()).ok();
    request.uri().authority().cloned().or_else(in_header).is_some_and(|authority| {
        ["localhost", "127.0.0.1", "[::1]"].iter().any(|name| authority.host().eq_ignore_ascii_case(name))
    })
}
