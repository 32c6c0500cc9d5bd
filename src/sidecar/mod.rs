//! The sidecar: it reads one broker's store from the disk, and tells the operator what is there.
//!
//! It only looks. One thread (`watcher`) reads the disk (`disk`) into an `index` in memory, and
//! the `server` answers from that index alone, so a file system that hangs holds up no request.

mod credentials;
#[cfg(target_os = "linux")]
mod disk;
mod index;
#[cfg(target_os = "linux")]
mod last_samples;
mod notifications;
#[cfg(target_os = "linux")]
mod others;
#[cfg(target_os = "linux")]
mod problems;
mod sample;
#[cfg(target_os = "linux")]
mod scans;
mod server;
#[cfg(target_os = "linux")]
mod temporary;
mod unsent;
#[cfg(target_os = "linux")]
mod volume;
#[cfg(target_os = "linux")]
mod watcher;
#[cfg(target_os = "linux")]
mod writes;

pub use credentials::Credentials;
pub use server::serve;
#[cfg(target_os = "linux")]
pub use watcher::Watcher;
#[cfg(test)]
pub use {
    index::{Index, Stored},
    sample::sample,
};
