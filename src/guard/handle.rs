//! The controller's end of a guard.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tracing::Span;

use super::{
    Connect, GuardState,
    drive::{Channels, Message, OpenRun, drive},
};
use crate::{
    api::RunStatus,
    run::Run,
    source::{Context, Settings},
};

/// The handle of the guard of one generation of one policy.
pub struct Guard {
    messages: mpsc::UnboundedSender<Message>,
    state: watch::Receiver<GuardState>,
}

/// The guard itself, which does nothing until it is [run](Self::run).
pub struct GuardTask(Channels);

impl Guard {
    pub fn new() -> (Self, GuardTask) {
        let (sender, messages) = mpsc::unbounded_channel();
        let state = watch::Sender::default();
        let guard = Self {
            messages: sender,
            state: state.subscribe(),
        };
        (guard, GuardTask(Channels { messages, state }))
    }

    pub fn state(&self) -> watch::Receiver<GuardState> {
        self.state.clone()
    }

    /// Why a guard run cannot start.
    pub fn refused(&self, why: String) {
        let _ = self.messages.send(Message::RunRefused(why));
    }

    /// Lets the guard delete under `run` until the burst is over, and makes `status` final. A burst
    /// that outlasts `runTimeout` goes on under another run.
    pub async fn evict(&self, run: &Run<'_>, status: RunStatus) -> RunStatus {
        let (on_end, ended) = oneshot::channel();
        let _ = self.messages.send(Message::RunOpened(OpenRun {
            stop: run.stop.clone(),
            progress: run.progress.clone(),
            timeout: run.spec.run_timeout,
            span: Span::current(),
            on_end,
        }));
        let _ = ended.await;
        run.conclude_for_guard(status)
    }
}

impl GuardTask {
    /// Finds the brokers and guards them, until it is dropped.
    pub async fn run(
        self,
        context: Context<'_>,
        max_write_rate: Option<u64>,
        connect: &impl Connect,
    ) -> ! {
        let settings = &Arc::new(Settings {
            rules: context.settings.rules.for_guard().into(),
            ..(**context.settings).clone()
        });
        let context = Context {
            settings,
            ..context
        };
        drive(self.0, context, max_write_rate, connect).await
    }
}
