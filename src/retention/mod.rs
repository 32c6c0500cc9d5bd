//! What to delete: the four rules, as pure functions of a listing and the time.

mod listing;
mod memory;
mod pressure;
mod response;
mod rules;
mod tables;

pub use listing::{Listing, Selection, Summary};
pub use memory::{Memory, MemoryPermit};
pub use pressure::Marks;
pub use response::{Response, Usage, Verdict};
pub use rules::Rules;
pub use tables::{NO_TABLE, TableNames, TableSet};
