//! A sweep's progress, on one line of a terminal.

use std::{
    io::{self, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    api::{RunStatus, show_bytes},
    run::Run,
};

/// Draws nothing unless standard error is a terminal. What is written to it appears above it.
#[derive(Clone)]
pub struct Spinner(ProgressBar);

impl Spinner {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is valid");
        Self(ProgressBar::new_spinner().with_style(style))
    }

    pub async fn follow(&self, cleanup: &Run<'_>) -> ! {
        loop {
            let RunStatus {
                counters, message, ..
            } = cleanup.so_far(RunStatus::default());
            let (listed, deleted, failed) = (counters.listed, counters.deleted, counters.failed);
            let freed = show_bytes(counters.bytes_freed);
            self.0.set_message(format!(
                "listed {listed}, deleted {deleted} ({freed}), failed {failed}  {message}"
            ));
            self.0.tick();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}

impl Write for Spinner {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0
            .suspend(|| io::stderr().write_all(line))
            .map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
