//! What a listing came to, once its responses have been let go.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Fullness, Unlisted, Usage, Verdict, response::storable};
use crate::{
    api::TableName,
    protocol::{BrokerId, Overview},
};

#[derive(Debug, Clone, Default)]
pub struct Summary {
    /// The time at which the responses were judged.
    pub now_ms: i64,
    /// Whose they are, by the word of the first entry of Pinot's list.
    pub broker: Option<BrokerId>,
    pub origin: Origin,
    pub(super) verdicts: [Usage; Verdict::COUNT],
    /// What the memory limit had no room for. No rule takes it, or counts it.
    pub unheld: Usage,
    /// Of other brokers' responses: those that stay in a shared store, and those that are selected.
    pub foreign_kept: Usage,
    pub foreign_selected: Usage,
    /// Other brokers' unexpired responses, in a directory that is not declared to be shared.
    pub uncounted: Usage,
    /// The part of them whose brokers are not the policy's.
    pub strangers: Usage,
    /// The responses that a client has read within `minAge`.
    pub being_read: u64,
    /// The longest time from a response's submission to its expiry.
    pub lifetime_ms: i64,
    /// How full the whole store is, if it was judged by a guard's marks.
    pub fullness: Option<Fullness>,
    /// With `freeTo`: the disk size of all in the store that cannot be deleted.
    pub undeletable: u128,
    /// The largest tables, by disk size.
    pub tables: Arc<[(TableName, Usage)]>,
    /// The table that rule 4 picked the most from.
    pub picked_table: Option<TableName>,
    /// The tables with an age limit or a weight that some response was queried from.
    pub matched: BTreeSet<TableName>,
}

/// How a listing was come by.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    pub took: Duration,
    /// How far the broker's clock is ahead of ours, if that is more than a little.
    pub clock_ahead_ms: Option<i64>,
    /// What the sidecar said of the directory, if the listing is a sidecar's or both are empty.
    pub overview: Option<Overview>,
    pub sidecar_trouble: Option<SidecarTrouble>,
    /// Whether Pinot listed responses that do not bear this broker's host.
    pub misnamed: bool,
    /// From a sidecar, on a volume that belongs to the pod: the disk size under each `brokerId`.
    pub by_broker_id: Vec<(Option<BrokerId>, u128)>,
}

/// Why a listing is Pinot's, though the policy has a sidecar.
#[derive(Debug, Clone, PartialEq)]
pub enum SidecarTrouble {
    /// It gave no listing, for this reason.
    Absent(String),
    /// Pinot cannot say whether it has what the sidecar shows, for this reason.
    Unconfirmed(String),
    /// It and Pinot do not have the same responses.
    Mismatch,
    /// It has no permission to read all of the store.
    Unreadable,
}

impl SidecarTrouble {
    /// Whether the sidecar answers, and does not see what the broker writes.
    pub fn is_mismatch(&self) -> bool {
        matches!(self, Self::Mismatch | Self::Unreadable)
    }

    /// Continues a sentence that begins with the broker's name.
    pub fn explain(&self) -> String {
        let why = match self {
            Self::Absent(why) => format!("its sidecar cannot be used ({why})"),
            Self::Unconfirmed(why) => format!("Pinot has not confirmed what its sidecar shows ({why})"),
            Self::Mismatch => "its sidecar does not see the responses that Pinot has: check the sidecar's --data-dir and its volume mount".into(),
            Self::Unreadable => "its sidecar has no permission to read all of the store: run the sidecar as the broker's user or in its group, or give the broker the umask 022".into(),
        };
        format!("is listed through Pinot, because {why}")
    }
}

impl Summary {
    pub fn of(&self, verdict: Verdict) -> Usage {
        self.verdicts[verdict as usize]
    }

    pub fn selected(&self) -> Usage {
        Verdict::RULES.map(|rule| self.of(rule)).into_iter().sum()
    }

    pub fn kept(&self) -> Usage {
        Verdict::KEPT.map(|kept| self.of(kept)).into_iter().sum()
    }

    /// All but the skipped.
    pub fn total(&self) -> Usage {
        self.selected() + self.kept() + self.unheld
    }

    /// Whether the store has more responses than the rules were applied to.
    pub fn is_partial(&self) -> bool {
        let truncated = self.origin.overview.is_some_and(|seen| seen.truncated);
        self.unheld.responses > 0 || truncated
    }

    /// Continues a sentence that begins with the broker's name.
    pub fn unseen_reads(&self) -> Option<String> {
        let note = "has a sidecar that cannot see reads, so cursors that are being read are not spared: raise fs.inotify.max_user_instances and fs.inotify.max_user_watches on its node";
        self.origin.overview?.reads_unseen.then(|| note.into())
    }

    /// What this listing of a sidecar's has, and Pinot's list of the broker with this id lacks.
    pub fn unlisted(&self, listed_id: Option<BrokerId>) -> Unlisted {
        let by_id = self.origin.by_broker_id.iter();
        let former = by_id.filter(|(id, _)| listed_id.is_some() && *id != listed_id);
        let other_files = self.origin.overview.map_or(0, |seen| seen.other_bytes);
        Unlisted {
            disk: former.map(|(_, disk)| disk).sum::<u128>() + u128::from(other_files),
            capacity: self.fullness.map(|it| it.disk.capacity),
            crowding: self.fullness.and_then(|it| it.crowding),
        }
    }

    /// The disk size of all that this listing shows, and on a shared store of all the others.
    pub fn store_bytes(&self) -> u64 {
        let files = |seen: Overview| u128::from(seen.other_bytes) + u128::from(seen.writing_bytes);
        let listed = (self.total() + self.of(Verdict::Skipped)).disk;
        let own = listed + self.origin.overview.map_or(0, files);
        storable(self.fullness.map_or(own, |fullness| fullness.disk.used))
    }
}
