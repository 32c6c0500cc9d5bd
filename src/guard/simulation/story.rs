//! What happens to a policy's brokers. Times are in seconds from the start.

use std::ops::Range;

use crate::{protocol::FileSystem, retention::model::MI};

pub const CAPACITY: u64 = 100 * MI;
pub const MAX_AGE_MS: i64 = 900_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// It refuses connections, and then starts anew. A store of its own comes back empty, and its
    /// ids are given out again.
    Dead,
    /// It accepts requests, and gets to them when it thaws.
    Frozen,
    /// Every answer comes this many milliseconds late.
    Slow(u64),
    /// It is not among the policy's brokers, and writes nothing.
    Absent,
    RefusesLogin,
    /// The token changes in Pinot and in the Secret together.
    NewToken,
    /// It answers 403 for its start time and for single responses.
    DeniesReads,
    /// Each list takes this many seconds.
    SlowList(u64),
    /// Each list gives 500 after this many seconds.
    FailingList(u64),
    OutOfHeap,
    FailingDeletes,
    /// Each delete takes this many seconds, and works.
    SlowDeletes(u64),
    /// Deletes are answered with this status, and the files stay.
    Lies(u16),
    /// The same with 200, but only for the broker's first response.
    LiesAboutOne,
    /// The delete of the broker's first response never ends.
    HungDelete,
    SidecarDead,
    SidecarFrozen,
    /// Every answer is this many milliseconds on its way.
    SidecarSlow(u64),
    SidecarRefusesToken,
    /// The sidecar watches a directory that holds this many expired responses, and no others.
    SidecarElsewhere(u64),
    /// The sidecar sees only the responses that were there when the story began.
    SidecarOnACopy,
    /// The sidecar has no permission to read what is written from now on.
    SidecarUnreadable,
}

#[derive(Debug, Clone)]
pub struct Spell {
    pub broker: usize,
    pub fault: Fault,
    pub seconds: Range<u64>,
}

/// One client, which writes one response after another.
#[derive(Debug, Clone)]
pub struct Writer {
    pub broker: usize,
    pub seconds: Range<u64>,
    pub table: &'static str,
    /// Each response has one of these sizes.
    pub sizes: Vec<u64>,
    /// In bytes a second, on average.
    pub rate: u64,
    /// How long one response takes to write.
    pub writing_ms: u64,
    pub lifetime_seconds: i64,
}

/// Responses that are there from the start.
#[derive(Debug, Clone)]
pub struct Holding {
    pub broker: usize,
    pub table: &'static str,
    pub responses: u64,
    pub disk: u64,
    pub age_seconds: i64,
    pub lifetime_seconds: i64,
    /// Whether a client pages each of them all the time.
    pub is_paged: bool,
}

#[derive(Debug, Clone)]
pub struct Story {
    pub seed: u64,
    pub seconds: u64,
    /// One for each broker.
    pub clocks_ahead_ms: Vec<i64>,
    pub shared: bool,
    pub sidecar: bool,
    /// Whether the sidecars tell only what those of release 0.2.0 do.
    pub old_sidecars: bool,
    pub file_system: Option<FileSystem>,
    /// Whether the policy writes the marks 80 % and 60 %, or leaves them to the guard.
    pub fixed_marks: bool,
    pub max_write_rate: u64,
    pub deletes_per_second: Option<u64>,
    pub holdings: Vec<Holding>,
    pub writers: Vec<Writer>,
    pub spells: Vec<Spell>,
    /// Whether clients page and delete responses now and then.
    pub has_readers: bool,
    /// Between regular runs.
    pub interval: Option<u64>,
    /// When a run frees the stores to 20Mi.
    pub free_at: Option<u64>,
}

impl Writer {
    /// It writes responses of 1Mi, which outlast any story.
    pub fn steady(broker: usize, rate: u64, seconds: Range<u64>) -> Self {
        Self {
            broker,
            seconds,
            table: "exports",
            sizes: vec![MI],
            rate,
            writing_ms: 0,
            lifetime_seconds: 3600,
        }
    }
}

impl Holding {
    /// They are two minutes old, and outlast any story.
    pub fn of(broker: usize, table: &'static str, responses: u64, disk: u64) -> Self {
        Self {
            broker,
            table,
            responses,
            disk,
            age_seconds: 120,
            lifetime_seconds: 3600,
            is_paged: false,
        }
    }
}

impl Story {
    /// Nothing happens to one broker that has no sidecar.
    pub fn lasting(seconds: u64) -> Self {
        Self {
            seed: 0,
            seconds,
            clocks_ahead_ms: vec![0],
            shared: false,
            sidecar: false,
            old_sidecars: false,
            file_system: None,
            fixed_marks: false,
            max_write_rate: 10 * MI,
            deletes_per_second: None,
            holdings: Vec::new(),
            writers: Vec::new(),
            spells: Vec::new(),
            has_readers: false,
            interval: None,
            free_at: None,
        }
    }

    pub fn brokers(&self) -> usize {
        self.clocks_ahead_ms.len()
    }

    pub fn with_sidecar(mut self) -> Self {
        self.sidecar = true;
        self
    }

    /// Two brokers on one store.
    pub fn shared(mut self) -> Self {
        self.shared = true;
        self.clocks_ahead_ms = vec![0, 0];
        self
    }

    pub fn holding(mut self, holding: Holding) -> Self {
        self.holdings.push(holding);
        self
    }

    pub fn written_by(mut self, writer: Writer) -> Self {
        self.writers.push(writer);
        self
    }

    pub fn with(mut self, broker: usize, fault: Fault, seconds: Range<u64>) -> Self {
        self.spells.push(Spell {
            broker,
            fault,
            seconds,
        });
        self
    }
}
