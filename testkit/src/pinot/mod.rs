//! A simulator of the parts of Apache Pinot that the operator talks to.
//!
//! Each [`Broker`], [`Controller`] and [`LoadBalancer`] listens on a loopback address of its own
//! and stops when its last handle is dropped. All of them dereference to an [`Endpoint`], which has
//! the address, the request log and the faults. They are served by a runtime of their own, so they
//! keep answering while the caller blocks.
//!
//! ```
//! use testkit::pinot::{Broker, Fault, On, Response};
//!
//! let broker = Broker::start();
//! broker.add(100, Response::expired());
//! broker.add(5, Response::live().tables(&["clicks"]));
//! broker.fail_times(2, On::Delete, Fault::status(503, "try later"));
//! assert_eq!((broker.expired(), broker.live()), (100, 5));
//! ```
//!
//! `tests/pinot/conformance.rs` holds it to what a [real](crate::real) broker does.
//! One thing differs from Pinot on purpose: a request whose client hangs up is dropped, not
//! finished, so that the log says exactly what each client achieved.

mod balancer;
mod broker;
mod certificate;
mod controller;
mod endpoint;
mod fault;
mod front;
mod gate;
mod list;
mod log;
mod mirror;
mod quiet;
mod reply;
pub(crate) mod response;
mod routes;
mod server;
mod store;

pub use balancer::LoadBalancer;
pub use broker::Broker;
pub use certificate::{Authority, Certificate};
pub use controller::Controller;
pub use endpoint::Endpoint;
pub use fault::{Fault, On};
pub use front::Login;
pub use list::Version;
pub use log::{Outcome, Request};
pub use response::{Damage, Response};
