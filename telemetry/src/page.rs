//! `/metrics`. Anyone may ask for it, so it is made at most once a second, however many do.

use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;
use tokio::time::Instant;

const LASTS: Duration = Duration::from_secs(1);
/// Every scraper reads this format, and `promtool check metrics` reads no other.
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Default)]
pub struct Page(Mutex<Option<(Instant, Bytes)>>);

impl Page {
    /// Runs `gather` only if the last page is too old.
    pub async fn serve(&self, gather: impl Future<Output = Registry>) -> Response {
        match self.text(gather, Instant::now).await {
            Ok(text) => ([(CONTENT_TYPE, PROMETHEUS_TEXT)], text).into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }

    async fn text(
        &self,
        gather: impl Future<Output = Registry>,
        now: impl Fn() -> Instant,
    ) -> Result<Bytes, std::fmt::Error> {
        let mut last = self.0.lock().await;
        if let Some((_, text)) = last.as_ref().filter(|(made, _)| now() < *made + LASTS) {
            return Ok(text.clone());
        }
        let mut text = String::new();
        encode(&mut text, &gather.await)?;
        // A comment in this format. It tells a script that it has read the whole page.
        text.push_str("# EOF\n");
        Ok(last.insert((now(), text.into())).1.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::show;

    #[tokio::test]
    async fn scrapes_within_a_second_share_one_page() {
        let (page, start) = (Page::default(), Instant::now());
        let mut shown = Vec::new();
        for millis in [0_u16, 999, 1000, 1999] {
            let gather = async {
                let mut registry = Registry::default();
                show(&mut registry, "made_at", "When", millis);
                registry
            };
            let text = page.text(gather, || start + Duration::from_millis(millis.into())).await.unwrap();
            shown.push(str::from_utf8(&text).unwrap().lines().nth(2).unwrap().to_owned());
        }
        assert_eq!(shown, ["made_at 0", "made_at 0", "made_at 1000", "made_at 1000"]);
    }
}
