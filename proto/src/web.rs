//! The web page's rules, which both the aggregator and `fencepost ui` keep.

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};

/// A header on every page: `true` from the leader, and `false` from any other replica.
pub const LEADS: &str = "fencepost-leads";

/// Where `fencepost ui` listens unless it is told otherwise, so that one link works for everyone who runs it.
pub const UI_PORT: u16 = 9745;

/// An error page must look right with no aggregator and no token, so its style sheet is served here.
const ERROR_STYLE: (&str, &str) = (
    "/error.css",
    ":root { color-scheme: light dark; } body { max-width: 40rem; margin: 1rem auto; padding: 0 1rem; \
     font: 1rem / 1.45 Inter, system-ui, sans-serif; overflow-wrap: anywhere; } nav a { margin-right: 0.8rem; }",
);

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
        error_page(StatusCode::FORBIDDEN, "this page answers only as localhost, 127.0.0.1 or [::1]")
    } else if request.method() != Method::GET {
        let page = error_page(StatusCode::METHOD_NOT_ALLOWED, "this page is read-only");
        ([(header::ALLOW, "GET")], page).into_response()
    } else if request.uri().path() == ERROR_STYLE.0 {
        ([(header::CONTENT_TYPE, "text/css")], ERROR_STYLE.1).into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// For an error that comes without the aggregator's own frame. An open page shows `#why` in its banner.
pub fn error_page(status: StatusCode, why: &str) -> Response {
    let (style, why) = (ERROR_STYLE.0, why.replace('&', "&amp;").replace('<', "&lt;"));
    let page = format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{status} · fencepost</title><link rel="stylesheet" href="{style}">
<nav aria-label="Pages"><a href="/"><b>fencepost</b></a> <a href="/nodes">Nodes</a>
<a href="/incidents">Incidents</a> <a href="/silences">Silences</a></nav>
<h1>This page cannot be shown</h1><p>{status}: <span id="why">{why}</span>.</p></html>"#
    );
    (status, Html(page)).into_response()
}

fn names_loopback(request: &Request) -> bool {
    // HTTP/2 has the name in the URI, and HTTP/1 in a header.
    let in_header = || Authority::try_from(request.headers().get(header::HOST)?.as_bytes()).ok();
    request.uri().authority().cloned().or_else(in_header).is_some_and(|authority| {
        ["localhost", "127.0.0.1", "[::1]"].iter().any(|name| authority.host().eq_ignore_ascii_case(name))
    })
}
