//! The guard: between runs it looks at each store, and evicts before one fills.
//!
//! It is one state machine with no I/O. To follow a store from its high mark to a delete, read
//! `store` (when to look, and what a look means), `broker` (what is sent, and what an answer means)
//! and `drive` (the I/O). A look writes nothing. Deletes need a guard run, which the controller
//! starts when [`GuardState::wanted`] asks for one, and lends through [`Guard::evict`].

mod broker;
mod condition;
mod discover;
mod drive;
mod machine;
mod pace;
mod run;
#[cfg(test)]
mod simulation;
mod store;
mod strikes;

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tracing::Span;

use crate::{
    api::{Fullest, RunStatus},
    run::Run,
    source::{Context, Settings},
};
pub use condition::Guarded;
pub use discover::Connect;
use drive::{Driver, Loan, Message};

/// The handle of the guard of one generation of one policy.
pub struct Guard {
    messages: mpsc::UnboundedSender<Message>,
    state: watch::Receiver<GuardState>,
}

/// The guard itself, which does nothing until it is [run](Self::run).
pub struct GuardTask {
    messages: mpsc::UnboundedReceiver<Message>,
    state: watch::Sender<GuardState>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct GuardState {
    /// `None` until the first looks have ended.
    pub condition: Option<Guarded>,
    /// The brokers that need deletes, while there is no guard run.
    pub wanted: Vec<String>,
    /// What the guard is evicting or, if it is dry, would evict.
    pub activity: Option<String>,
    pub fullest: Option<Fullest>,
}

impl Guard {
    pub fn new() -> (Self, GuardTask) {
        let ((sender, messages), state) = (mpsc::unbounded_channel(), watch::Sender::default());
        let guard = Self {
            messages: sender,
            state: state.subscribe(),
        };
        (guard, GuardTask { messages, state })
    }

    pub fn state(&self) -> watch::Receiver<GuardState> {
        self.state.clone()
    }

    /// Why a guard run cannot start.
    pub fn refused(&self, why: String) {
        let _ = self.messages.send(Message::Refused(why));
    }

    /// Lets the guard delete under `run` until the burst is over, and makes `status` final. A burst
    /// that outlasts `runTimeout` goes on under another run.
    pub async fn evict(&self, run: &Run<'_>, status: RunStatus) -> RunStatus {
        let (borrowed, returned) = oneshot::channel();
        let _ = self.messages.send(Message::Lend(Loan {
            stop: run.stop.clone(),
            progress: run.progress.clone(),
            timeout: run.spec.run_timeout,
            span: Span::current(),
            borrowed,
        }));
        let _ = returned.await;
        run.conclude_for_guard(status)
    }
}

impl GuardTask {
    /// Finds the brokers and guards them, until it is dropped.
    pub async fn run(self, context: Context<'_>, write_rate: u64, connect: &impl Connect) -> ! {
        let settings = &Arc::new(Settings {
            rules: context.settings.rules.for_guard().into(),
            ..(**context.settings).clone()
        });
        let context = Context {
            settings,
            ..context
        };
        Driver::run(self, context, write_rate, connect).await
    }
}
