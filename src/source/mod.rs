//! Reading a broker's store and deleting from it, as runs and the guard both do.
//!
//! A [`Source`] gives a listing, from a sidecar or from Pinot. All that exists only because Pinot's
//! list is slow and fragile is in here, and the rest of the engine does not know of it.

mod broker;
mod check;
mod clock;
mod collect;
mod found;
mod freshness;
mod judge;
mod lock;
mod overlap;
mod read;
mod request;
mod settings;
mod stores;
mod throttle;

pub use broker::{Broker, Discover, Members};
pub use check::Check;
pub use found::FoundBrokers;
pub use freshness::{Doubt, Freshness};
pub use judge::{join_shared, judge_store};
pub use lock::{Key, StoreLocks, keys};
pub use overlap::{Member, Overlaps, overlap_note};
pub use read::{Source, log_deletion};
pub use request::{Context, Request};
pub use settings::Settings;
pub use stores::{LastListing, Stores};
