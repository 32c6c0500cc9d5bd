//! The sidecar: it reads one broker's store from the disk, and tells the operator what is there.
//!
//! It only looks. One thread (`watcher`) reads the disk (`disk`) into an `index` in memory, and
//! the `server` answers from that index alone, so a file system that hangs holds up no request.

mod credentials;
mod disk;
mod index;
mod last_samples;
mod notifications;
mod others;
mod problems;
mod sample;
mod scans;
mod server;
mod surge;
mod temporary;
mod unsent;
mod volume;
mod watcher;
mod watches;
mod writes;

pub use credentials::Credentials;
pub use server::serve;
pub use watcher::Watcher;
#[cfg(test)]
pub use {
    index::{Index, Stored},
    sample::sample,
};
