//! Logs.

use tracing::Level;
use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt,
};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Only this crate's lines are shown, at any level: libraries log bodies, and a body may be a Secret.
pub fn init<W: std::io::Write>(
    format: Format,
    level: Level,
    writer: impl Fn() -> W + Send + Sync + 'static,
) {
    let lines = fmt::layer()
        .log_internal_errors(false)
        .with_writer(writer)
        .with_target(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level))
        .init();
}
