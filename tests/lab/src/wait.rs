//! Waiting for conditions.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Repeats `check` until it succeeds. Past the deadline, the error carries the check's last one.
pub async fn eventually<T, F>(what: &str, deadline: Duration, mut check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let end = Instant::now() + deadline;
    let mut last_error = anyhow!("the first check never finished");
    let mut pause = SHORTEST_PAUSE;
    while let Ok(outcome) = timeout_at(end, check()).await {
        match outcome {
            Ok(value) => return Ok(value),
            Err(error) => last_error = error,
        }
        if Instant::now() >= end {
            break;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
    Err(last_error.context(format!("waited {deadline:?} for {what}")))
}

/// Repeats `check` for the whole of `period`, and fails as soon as it does.
pub async fn consistently<F>(what: &str, period: Duration, mut check: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    const CHECK_DEADLINE: Duration = Duration::from_secs(60);
    let start = Instant::now();
    loop {
        let is_last = start.elapsed() >= period;
        let outcome = tokio::time::timeout(CHECK_DEADLINE, check()).await;
        outcome
            .unwrap_or_else(|_| Err(anyhow!("the check hung")))
            .with_context(|| format!("expected {what}, which broke after {:.1?}", start.elapsed()))?;
        if is_last {
            return Ok(());
        }
        sleep(LONGEST_PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    const BRIEFLY: Duration = Duration::from_millis(50);

    #[tokio::test]
    async fn a_missed_deadline_says_what_was_last_seen() {
        let outcome: Result<()> = eventually("rain", BRIEFLY, || async { bail!("still dry") }).await;
        assert_eq!(format!("{:#}", outcome.unwrap_err()), "waited 50ms for rain: still dry");
    }

    #[tokio::test]
    async fn a_check_that_hangs_does_not_outlast_the_deadline() {
        assert!(eventually("nothing", BRIEFLY, std::future::pending::<Result<()>>).await.is_err());
    }

    #[tokio::test]
    async fn a_condition_that_breaks_at_the_very_end_did_not_hold() {
        let start = Instant::now();
        let holds = || async { if start.elapsed() < BRIEFLY { Ok(()) } else { bail!("broken") } };
        assert!(consistently("calm", BRIEFLY, holds).await.is_err());
    }
}
