//! A run's progress, on one line of a terminal.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressStyle};

use crate::api::{RunStatus, show_bytes};

/// Draws nothing unless standard error is a terminal. What is written to it appears above it.
#[derive(Clone)]
pub struct Spinner(ProgressBar);

impl Spinner {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed}  {wide_msg}")
            .expect("the template is valid");
        Self(ProgressBar::new_spinner().with_style(style))
    }

    pub fn show(&self, status: &RunStatus) {
        let (counters, message) = (status.counters, &status.message);
        let (listed, deleted, failed) = (counters.listed, counters.deleted, counters.failed);
        let freed = show_bytes(counters.bytes_freed);
        self.say(match status.dry_run {
            true => format!("listed {listed}  {message}"),
            false => {
                format!("listed {listed}, deleted {deleted} ({freed}), failed {failed}  {message}")
            }
        });
    }

    pub fn say(&self, message: String) {
        self.0.set_message(message);
        self.0.tick();
    }

    /// A line that stays, on a terminal or not.
    pub fn note(&self, line: &str) {
        self.0.suspend(|| say!("{line}"));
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
