//! What to delete: the four rules, as pure functions of a listing and the time.
//!
//! A [`Listing`] applies expiry, age and budgets to one broker. [`Fullness`] then says how full
//! one store is, which may be several brokers' listings, and [`evict`] applies rule 4 to it.

mod details;
mod entry;
mod evicted;
mod eviction;
mod extras;
mod fullness;
mod id;
mod idle;
mod listing;
mod memory;
#[cfg(test)]
pub mod model;
mod pressure;
mod record;
mod response;
mod rules;
mod summary;
mod tables;
mod writes;

pub use details::Details;
pub use entry::Entry;
pub use evicted::{Evicted, EvictedByTable};
pub use eviction::{Burst, evict, free_to, pick_substitute};
pub use fullness::{
    Crowding, Fullness, Limit, Recent, Shortage, Unlisted, Volume, capacity_for, headroom_for,
    round_up,
};
pub use id::ResponseId;
pub use idle::IdleTimes;
pub use listing::{Listing, Owner};
pub use memory::{Memory, MemoryPermit};
pub use record::Record;
pub use response::{Response, Usage, Verdict, size_class, storable};
pub use rules::Rules;
pub use summary::{Origin, SidecarTrouble, Summary};
pub use tables::{NO_TABLE, TableSet, TableSets};
pub use writes::{LONGEST_WRITE_MS, Writes, reaction_time};
