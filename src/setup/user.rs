//! Whoever runs `setup`: what they are shown, and what they are asked.

use futures::future::LocalBoxFuture;

/// What is about to happen, in sentences.
pub struct Proposal {
    pub namespace: String,
    pub changes: Vec<String>,
    pub notes: Vec<String>,
}

pub trait User {
    /// Shows a plan, and returns whether to carry it out. A user who declines gives an error.
    fn agrees_to(&self, proposal: &Proposal) -> anyhow::Result<bool>;

    /// A step has succeeded.
    fn done(&self, step: &str);

    /// Something is wrong, but `setup` goes on.
    fn warn(&self, problem: &str);

    /// What is being waited for. The next call replaces it.
    fn waiting(&self, progress: String);

    /// From this call on, Ctrl-C or a closed terminal resolves the future, and does not end the process.
    fn interruption(&self) -> anyhow::Result<LocalBoxFuture<'static, ()>>;
}
