//! A short round of `scripts/chaos`.

use std::time::Duration;

#[tokio::test]
async fn a_minute_of_random_faults_breaks_no_promise() {
    let report = testkit::chaos::run(1, Duration::from_secs(60)).await;

    assert!(report.violations.is_empty(), "{report}{}", report.logs);
    assert!(report.terms > 1 && report.deleted > 300, "{report}");
    assert!(report.guard_runs > 1 && report.evicted > 100, "{report}");
}
