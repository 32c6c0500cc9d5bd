//! Waiting for a condition.

use std::time::{Duration, Instant};

/// Long enough for a loaded machine. Only a failing test waits it out.
const PATIENCE: Duration = Duration::from_secs(120);

/// Tries until `attempt` succeeds. If it never does, panics with what it saw last.
pub async fn eventually<T, F>(what: &str, mut attempt: impl FnMut() -> F) -> T
where
    F: Future<Output = Result<T, String>>,
{
    let started = Instant::now();
    let mut pause = Duration::from_millis(10);
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(seen) => assert!(
                started.elapsed() < PATIENCE,
                "gave up waiting for {what}\n{seen}"
            ),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// Waits until `holds` does.
pub async fn until(what: &str, holds: impl Fn() -> bool) {
    eventually(what, || async {
        holds().then_some(()).ok_or_else(String::new)
    })
    .await;
}
