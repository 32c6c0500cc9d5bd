//! What a sidecar says of responses beyond what Pinot does: batches, reads and watches.

use std::collections::HashMap;

use super::{Entry, Response, ResponseId, Usage, size_class};

/// What a sidecar says of some responses. It has no room in a [`Response`].
#[derive(Debug, Clone, Copy)]
pub(super) struct Extra {
    /// More than one for a batch.
    pub responses: u64,
    /// When it was last paged or else submitted. Of a batch, the latest such time.
    pub used_ms: i64,
    pub is_paged: bool,
    /// Whether the sidecar itself takes it for unpaged, having forgotten its read.
    pub is_recalled: bool,
    pub is_watched: bool,
}

impl Extra {
    /// `None` if the entry says no more than its [`Response`] does.
    pub fn of(entry: &Entry) -> Option<Self> {
        let of_batch = entry
            .batch
            .map(|it| it.last_read_ms.unwrap_or(it.last_submitted_ms));
        let said_ms = of_batch.max(entry.read_ms);
        (said_ms.is_some() || entry.is_watched).then(|| Self {
            responses: entry.batch.map_or(1, |batch| batch.responses),
            used_ms: said_ms.max(entry.submitted_ms).unwrap_or(0),
            is_paged: entry.read_ms.is_some(),
            is_recalled: entry.is_recalled,
            is_watched: entry.is_watched,
        })
    }
}

#[derive(Debug, Default)]
pub(super) struct Extras(pub HashMap<ResponseId, Extra>);

impl Extras {
    pub fn of(&self, response: &Response) -> Extra {
        self.0.get(&response.id).copied().unwrap_or(Extra {
            responses: 1,
            used_ms: response.submitted_ms,
            is_paged: false,
            is_recalled: false,
            is_watched: false,
        })
    }

    pub fn read_ms(&self, response: &Response) -> Option<i64> {
        let extra = self.of(response);
        extra.is_paged.then_some(extra.used_ms)
    }

    /// A sample names only the oldest of what the sidecar takes for unpaged. If it has forgotten
    /// reads, all of those may be paged, and rule 4 could then name nothing to delete. So where a
    /// group has batches, at most half of them count as paged: those that were read last.
    pub fn limit_recall(&mut self, held: &[Response], is_being_read: impl Fn(i64) -> bool) {
        #[derive(Default)]
        struct Group<'a> {
            has_batches: bool,
            named: usize,
            recalled: Vec<(i64, &'a ResponseId)>,
        }

        if !self.0.values().any(|extra| extra.is_recalled) {
            return;
        }
        let mut groups = HashMap::<_, Group>::new();
        for response in held.iter().filter(|it| it.verdict.is_candidate()) {
            let extra = self.of(response);
            if extra.is_paged && !extra.is_recalled {
                continue;
            }
            let class = size_class(response.usage().disk / u128::from(extra.responses));
            let group = groups.entry((response.tables.index(), class)).or_default();
            group.has_batches |= extra.responses > 1;
            group.named += usize::from(extra.responses == 1);
            (group.recalled).extend(extra.is_recalled.then_some((extra.used_ms, &response.id)));
        }
        for mut group in groups.into_values().filter(|group| group.has_batches) {
            group.recalled.sort_unstable();
            for &(read_ms, id) in group.recalled.iter().rev().skip(group.named / 2) {
                if !is_being_read(read_ms) {
                    self.0.remove(id);
                }
            }
        }
    }

    pub fn usage(&self, response: &Response) -> Usage {
        Usage {
            responses: self.of(response).responses,
            ..response.usage()
        }
    }
}
