//! The sidecar: it reads one broker's store from the disk, and tells the operator what is there.

mod protocol;

pub use protocol::{FileSystem, Overview};
