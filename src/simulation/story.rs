//! What happens to a policy's brokers. Times are in seconds from the start.

use std::ops::Range;

use crate::{pinot::Class, protocol::FileSystem, retention::model::MI};

pub const CAPACITY: u64 = 100 * MI;
pub const FREE_TO: u64 = 20 * MI;
pub const MAX_AGE_MS: i64 = 900_000;
/// A pod that is replaced stops for so many seconds, and its successor is pending for some more.
pub const STOPPING: u64 = 2;
pub const PENDING: u64 = STOPPING + 3;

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
    /// Its pod is deleted and made again, and then its JVM starts. It gets a new address.
    Replaced,
    /// Its pod is not Ready, though it works.
    Unready,
    /// The API server does not list the policy's pods.
    DiscoveryFails,
    /// The API server times out for Secrets, so the last ones stay in use.
    SecretsHang,
    RefusesLogin,
    /// The credentials may do all but delete.
    RefusesDeletes,
    /// A gateway answers 403 for every single response, stored or not.
    RefusesLookups,
    /// Each connection for a delete takes this many seconds.
    SlowConnect(u64),
    /// The token changes in Pinot and in the Secret together.
    NewToken,
    /// It answers 403 for its start time and for single responses.
    DeniesReads,
    /// Each list takes this many seconds.
    SlowList(u64),
    /// Each list gives 500 after this many seconds.
    FailingList(u64),
    /// Each list loses a race with somebody's delete.
    RacingList,
    OutOfHeap,
    FailingDeletes,
    /// Each delete takes this many seconds, and works.
    SlowDeletes(u64),
    /// Deletes are answered with this status, and the files stay.
    Lies(u16),
    /// The same with 200, but only for the broker's first response.
    LiesAboutOne,
    /// The same for one response in twenty.
    KeepsSome,
    /// A proxy answers deletes with an empty 200, and passes them on or does not.
    StripsBodies,
    Swallows,
    /// The deletes of the broker's first responses, so many, fail in this way.
    Stuck(u64, Class),
    /// So many deletes in a hundred get a passing 503.
    Overloaded(u8),
    /// Somebody else gets in ahead of so many deletes in a hundred.
    Rival(u8),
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

impl Fault {
    /// The delete of the broker's first response never ends.
    pub const HUNG_DELETE: Self = Self::Stuck(1, Class::TimedOut);

    /// Whether it is a cause for `Guarded` to be False.
    pub fn is_harmful(self, story: &Story) -> bool {
        match self {
            Self::Replaced => story.brokers() == 1,
            Self::Unready => story.shared,
            Self::DeniesReads | Self::SecretsHang | Self::StripsBodies | Self::Rival(_) => false,
            _ => true,
        }
    }

    /// Whether a broker that has it can still be listed and deleted from.
    pub fn leaves_it_working(self) -> bool {
        let of_sidecar = matches!(
            self,
            Self::SidecarDead
                | Self::SidecarFrozen
                | Self::SidecarRefusesToken
                | Self::SidecarUnreadable
                | Self::SidecarElsewhere(_)
                | Self::SidecarSlow(_)
        );
        let of_cluster = matches!(
            self,
            Self::Unready | Self::DiscoveryFails | Self::SecretsHang
        );
        let of_proxy = matches!(
            self,
            Self::DeniesReads | Self::RefusesLookups | Self::StripsBodies
        );
        of_sidecar || of_cluster || of_proxy || matches!(self, Self::KeepsSome | Self::Rival(_))
    }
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
    /// Without a guard, the story is of its runs alone.
    pub guard: bool,
    pub shared: bool,
    /// Whether each store is on a volume that belongs to its pod, as `setup` makes it.
    pub owns_volume: bool,
    /// Whether a proxy stands before each broker, and so hides its broken connections.
    pub proxy: bool,
    pub sidecar: bool,
    /// Whether the sidecars tell only what those of release 0.2.0 do.
    pub old_sidecars: bool,
    /// How long a sidecar goes on showing a response that is gone.
    pub sidecar_lag_ms: u64,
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
    /// The budget of responses for each broker.
    pub max_responses: Option<u64>,
    pub retry_for: u64,
    /// When another replica takes over, with nothing but the policy's status.
    pub new_leader_at: Option<u64>,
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
            guard: true,
            shared: false,
            owns_volume: false,
            proxy: false,
            sidecar_lag_ms: 20,
            max_responses: None,
            retry_for: 4,
            new_leader_at: None,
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

    /// So many brokers, each with a sidecar and a volume of its own, as `setup` leaves them.
    pub fn set_up(mut self, brokers: usize) -> Self {
        self.owns_volume = true;
        self.clocks_ahead_ms = vec![0; brokers];
        self.with_sidecar()
    }

    /// One regular run that begins after a second, on a broker that holds so many expired responses.
    pub fn one_run(expired: u64) -> Self {
        let story = Self {
            guard: false,
            interval: Some(9999),
            retry_for: 120,
            ..Self::lasting(400)
        };
        story.holding(Holding {
            lifetime_seconds: 60,
            ..Holding::of(0, "clicks", expired, 12 << 10)
        })
    }

    /// Two brokers on one store.
    pub fn shared(mut self) -> Self {
        self.shared = true;
        self.clocks_ahead_ms = vec![0, 0];
        self
    }

    /// From a second on, each broker in turn is replaced, and is away for so many seconds.
    pub fn rolling_restart(mut self, from: u64, length: u64) -> Self {
        for broker in 0..self.brokers() {
            // The next pod is deleted as soon as this one is Ready.
            let from = from + broker as u64 * (length + 2);
            self = self.with(broker, Fault::Replaced, from..from + length);
        }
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
