//! What to delete: the four rules, as pure functions of a listing and the time.
//!
//! A [`Listing`] applies expiry, age and budgets to one broker. [`apply_pressure`] then applies
//! rule 4 to one store, which may be several brokers' listings.

mod details;
mod evicted;
mod listing;
mod memory;
mod pressure;
mod response;
mod room;
mod rules;
mod summary;
mod tables;
mod writes;

pub use details::Details;
pub use evicted::{Evicted, EvictedByTable};
pub use listing::{Listing, Owner, Selection};
pub use memory::{Memory, MemoryPermit};
pub use pressure::size_class;
pub use response::{Response, Usage, Verdict};
pub use room::{Burst, Limit, Room, apply_pressure};
pub use rules::Rules;
pub use summary::{Origin, SidecarTrouble, Summary};
pub use tables::{NO_TABLE, TableSet, TableSets};
pub use writes::Writes;
