//! What the guard's machine is told, and what it asks for.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::GuardState;
use crate::{
    pinot::{Deletion, Failure, Probe},
    protocol::Query,
    retention::{Details, Listing, Response, SidecarTrouble, Summary},
    source::{Broker, Check},
    sweep::Report,
};

pub enum Event {
    Discovered {
        brokers: Arc<[Broker]>,
        /// What is wrong, if they may not be all.
        problem: Option<String>,
        /// What keeps another broker from starting.
        held_back: Option<String>,
    },
    Checked(Ticket, Box<Checked>),
    Listed(Ticket, Box<Listed>),
    Answered(Pick, Deletion),
    RunOpened {
        timeout: Duration,
    },
    RunStopped,
    RunRefused(String),
}

pub enum Action {
    /// Ask for the broker's start time, and check its sidecar if the policy has one.
    Check(Ticket, Box<Broker>),
    List(Ticket, Box<ListOrder>),
    /// Give up the listing that is under way at this broker.
    Abandon(String),
    /// No permission: the machine's fence is asked again when the request is written.
    Delete(Pick),
    HangUp(String),
    ReadSecrets,
    EndRun,

    // The rest only tell what has happened.
    Judged(Box<Broker>, Box<Summary>),
    NotListed(String),
    /// What this broker holds of a shared store was in the others' listings.
    Covered(String),
    Deleted(Pick),
    NotDeleted(Pick, Failure),
    Progress(Box<Report>),
    Publish(GuardState),
}

/// Names a request, so that the answer to one that was given up is not taken for a later one's.
#[derive(Debug, Clone, PartialEq)]
pub struct Ticket {
    pub broker: String,
    pub number: u64,
}

pub struct ListOrder {
    pub broker: Broker,
    /// With a query the sidecar is asked, and else Pinot.
    pub query: Option<Query>,
    /// The brokers of a shared store whose responses the others' sidecars are to show.
    pub covered: Arc<[String]>,
    /// The keys of the responses to watch for, and whether each is stuck.
    pub watched: Arc<HashMap<u64, bool>>,
}

pub struct Checked {
    pub probe: Probe,
    /// `None` without a sidecar, and if the broker cannot be reached.
    pub sidecar: Option<Check>,
    /// Whether a connection that should have been open was not.
    pub lost_connection: bool,
}

pub struct Listed {
    /// What the broker said of its start time, just before.
    pub probe: Probe,
    pub listing: Result<Listing, NoListing>,
    /// Those of the watched responses that it has.
    pub still_there: HashSet<u64>,
}

pub enum NoListing {
    Broker(Failure),
    Sidecar(SidecarTrouble),
}

/// One response on its way to being deleted.
#[derive(Debug, Clone)]
pub struct Pick {
    pub broker: Arc<str>,
    pub response: Response,
    pub details: Arc<Details>,
    /// The number of the look that picked it.
    pub look: u64,
}
