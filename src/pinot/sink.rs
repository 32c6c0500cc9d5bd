//! Where a list goes, from Pinot or from a sidecar.

use futures::future::BoxFuture;

use super::{Entry, Failure};
use crate::protocol::Overview;

/// Takes a list as it arrives.
pub trait Sink: Send {
    /// A sidecar sends this before any entry. An error ends the list.
    fn overview(&mut self, overview: Overview) -> Result<(), Failure>;

    fn entry(&mut self, entry: Entry);

    /// Is awaited before each part of the list is read.
    fn make_room(&mut self) -> BoxFuture<'_, ()>;
}
