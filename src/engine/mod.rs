//! Looking at a store and deleting from it, as the guard, runs and the commands all do.
//!
//! The answer to a delete only sets the pace. A dated look decides what happened.
//!
//! A policy has one [`Fleet`], with one [`Broker`] for all that is known of each broker, whoever
//! has learned it. A guard or a run finds the brokers with a [`Roster`], and reaches each through a
//! [`Link`]. It then calls [`Store::look`] and [`Store::delete`] in turn. The store's ledger counts
//! each response once, in the [`Tally`] of the run that it was deleted under.

mod breaker;
mod broker;
mod budget;
mod check;
mod clock;
mod collect;
mod context;
mod deletes;
mod epoch;
mod finding;
mod fleet;
mod judge;
mod ledger;
mod link;
mod listing;
mod lock;
mod member;
mod overlap;
mod report;
mod retry;
mod roster;
mod settings;
mod store;
mod tally;
mod throttle;

pub use broker::{Broker, Knowledge, LastListing, Via};
pub use context::{Context, Resources};
pub use deletes::{Halt, Picks};
pub use finding::Check;
pub use fleet::Fleet;
pub use judge::{join_shared, judge_store};
pub use link::Link;
pub use listing::{Ask, Detail, Part};
pub use lock::{Key, keys};
pub use member::{Discover, Member, Members, Transition, Waiting};
pub use overlap::{Membership, Overlaps, overlap_note};
pub use report::{BrokerReport, Ending, OverBudgetCause, Report, race};
pub use retry::RetryWindow;
pub use roster::Roster;
pub use settings::Settings;
pub use store::{Look, Store};
pub use tally::{Fate, Tally};
pub use throttle::MAX_IN_FLIGHT;
