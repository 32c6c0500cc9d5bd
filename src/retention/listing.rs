//! One listing of one broker, held within the memory that it is allowed.
//!
//! Past that limit the rules act on what is held alone. They then select less, never more.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::{
    Details, Entry, MemoryPermit, Origin, Response, Rules, Summary, TableSets, Usage, Verdict,
    Writes,
    extras::{Extra, Extras},
    response::disk_kib,
};
use crate::{api::TableName, protocol::BrokerId};

const MAX_TABLES: usize = 100;

/// Whose response an entry is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Owner {
    Own,
    /// Perhaps that of another pod, to which the broker's address has passed.
    Unconfirmed,
    /// That of a broker which has left the shared store, or cannot be asked just now.
    Departed,
    /// That of another of the policy's brokers, in a directory that is not declared to be shared.
    Peer,
    /// The same, of a broker that is not the policy's.
    Stranger,
}

pub struct Listing {
    pub(super) rules: Arc<Rules>,
    pub(super) held: Vec<Response>,
    pub(super) extras: Extras,
    pub(super) sets: TableSets,
    /// Counts only what is not held, until the selection is made.
    pub(super) summary: Summary,
    permit: MemoryPermit,
    /// Of `held`.
    weight: usize,
    /// No kept response is held before this index, once memory is full.
    displaced: usize,
}

/// What a whole listing came to.
#[derive(Default)]
pub struct Selection {
    /// The responses to delete, most urgent first.
    pub selected: Vec<Response>,
    pub permit: MemoryPermit,
    pub details: Arc<Details>,
    pub summary: Summary,
}

impl Listing {
    pub fn new(rules: Arc<Rules>, now_ms: i64, permit: MemoryPermit) -> Self {
        Self {
            rules,
            held: Vec::new(),
            extras: Extras::default(),
            sets: TableSets::default(),
            summary: Summary {
                now_ms,
                ..Summary::default()
            },
            permit,
            weight: 0,
            displaced: 0,
        }
    }

    pub fn now_ms(&self) -> i64 {
        self.summary.now_ms
    }

    pub fn origin(&self) -> &Origin {
        &self.summary.origin
    }

    pub fn origin_mut(&mut self) -> &mut Origin {
        &mut self.summary.origin
    }

    pub fn responses(&self) -> &[Response] {
        &self.held
    }

    pub fn sets(&self) -> &TableSets {
        &self.sets
    }

    /// When a client last fetched a page of it, if a sidecar saw that.
    pub fn read_ms(&self, response: &Response) -> Option<i64> {
        self.extras.read_ms(response)
    }

    /// Whose they are, by the word of the first entry of Pinot's list.
    pub fn broker_id(&self) -> Option<BrokerId> {
        self.summary.broker
    }

    pub(super) fn is_being_read(&self, response: &Response) -> bool {
        self.rules
            .is_being_read(self.read_ms(response), self.now_ms())
    }

    /// The responses that were submitted since a time, and are named in the listing.
    pub fn writes_since(&self, since_ms: i64) -> Writes {
        let mut writes = Writes::default();
        let is_wanted =
            |it: &&Response| it.submitted_ms >= since_ms && self.extras.of(it).responses == 1;
        for response in self.held.iter().filter(is_wanted) {
            writes.add(response.submitted_ms, response.usage().disk_bytes());
        }
        writes
    }

    /// Waits for the memory that the next part of the list needs.
    pub async fn make_room(&mut self) {
        self.permit.grow_beyond(self.weight).await;
    }

    /// A response that is `stuck` is kept, whatever the rules say.
    pub fn add(&mut self, entry: &Entry, owner: Owner, stuck: bool) {
        let own = owner != Owner::Unconfirmed;
        let verdict = match (self.rules.verdict(entry, own, self.now_ms()), owner) {
            (verdict, _) if stuck && verdict != Verdict::Skipped => Verdict::Stuck,
            (Verdict::TooOld, Owner::Departed) => Verdict::Eligible,
            (verdict, _) => verdict,
        };
        let usage = Usage {
            responses: entry.batch.map_or(1, |batch| batch.responses),
            ..Usage::of_entry(entry)
        };
        let foreign = matches!(owner, Owner::Departed | Owner::Peer | Owner::Stranger);
        if foreign && owner != Owner::Departed && verdict != Verdict::Expired {
            self.summary.uncounted += usage;
            if owner == Owner::Stranger {
                self.summary.strangers += usage;
            }
            return;
        }
        let Some(id) = entry.id.clone() else {
            self.summary.verdicts[Verdict::Skipped as usize] += usage;
            return;
        };
        // A sidecar, which measures the size on disk, shows the responses of any broker.
        if entry.disk.is_none() {
            self.summary.broker = self.summary.broker.or(entry.broker);
        }
        if let (Some(submitted @ 1..), Some(expires @ 1..)) = (entry.submitted_ms, entry.expires_ms)
        {
            self.summary.lifetime_ms = self.summary.lifetime_ms.max(expires - submitted);
        }
        let response = Response {
            id,
            submitted_ms: entry.submitted_ms.unwrap_or(0),
            bytes: entry.bytes.unwrap_or(0),
            disk_kib: disk_kib(entry),
            tables: (self.sets).intern(entry.tables.as_deref().unwrap_or_default()),
            verdict,
            foreign,
        };
        let extra = Extra::of(entry);
        let weight = self.weight + response.weight() + extra.map_or(0, |_| 2);
        if weight <= self.permit.limit() {
            (self.extras.0).extend(extra.map(|extra| (response.id.clone(), extra)));
            self.weight = weight;
            self.held.push(response);
        } else if verdict.is_selected() && entry.batch.is_none() && entry.read_ms.is_none() {
            self.displace(response);
        } else {
            self.summary.unheld += usage;
        }
    }

    /// Holds a selected response in place of a kept one, so that a full memory still frees disk.
    fn displace(&mut self, mut response: Response) {
        let is_better =
            |held: &Response| held.verdict.is_kept() && held.weight() >= response.weight();
        let rest = &mut self.held[self.displaced..];
        let found = rest.iter().position(is_better);
        self.displaced += found.unwrap_or(rest.len());
        if let Some(index) = found {
            std::mem::swap(&mut rest[index], &mut response);
        }
        self.summary.unheld += self.extras.usage(&response);
    }

    /// Applies the budgets. Call it once, and only when the listing is complete.
    pub fn complete(&mut self, origin: Origin) {
        self.summary.origin = origin;
        self.sets.seal();
        // Each id counts once. An id whose entries disagree is skipped.
        self.held.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        self.held.dedup_by(|repeat, first| {
            if repeat.id == first.id && repeat != first {
                first.verdict = Verdict::Skipped;
            }
            repeat.id == first.id
        });
        let is_being_read = |read_ms| self.rules.is_being_read(Some(read_ms), self.summary.now_ms);
        self.extras.limit_recall(&self.held, is_being_read);
        self.rules.trim(&mut self.held);
    }

    /// For a shared store, in which another listing counts the departed brokers' responses.
    pub fn drop_foreign(&mut self) {
        self.held.retain(|response| !response.foreign);
    }

    /// The sum of the held responses whose verdict is `wanted`.
    pub(super) fn usage(&self, wanted: impl Fn(Verdict) -> bool) -> Usage {
        let held = self.held.iter().filter(|response| wanted(response.verdict));
        held.map(|response| self.extras.usage(response)).sum()
    }

    pub fn into_selection(mut self) -> Selection {
        self.count();
        let mut selected = self.held;
        // A batch's responses are deleted once a later listing names them.
        selected.retain(|it| it.verdict.is_selected() && self.extras.of(it).responses == 1);
        selected.sort_unstable_by(|a, b| a.urgency().cmp(&b.urgency()));
        selected.shrink_to_fit();
        (self.permit).shrink_to(selected.iter().map(Response::weight).sum());
        let extra = |it: &Response| self.extras.0.remove_entry(&it.id);
        let details = Details {
            extras: Extras(selected.iter().filter_map(extra).collect()),
            now_ms: self.summary.now_ms,
            sets: match selected.is_empty() {
                true => TableSets::default(),
                false => self.sets,
            },
        };
        Selection {
            details: details.into(),
            selected,
            permit: self.permit,
            summary: self.summary,
        }
    }

    fn count(&mut self) {
        let being_read = |response: &&Response| self.is_being_read(response);
        let being_read = self.held.iter().filter(being_read);
        self.summary.being_read = being_read.map(|it| self.extras.of(it).responses).sum();

        // For each set and then each table: what it holds, and the disk size that rule 4 picked.
        let summary = &mut self.summary;
        let mut by_set: Vec<_> = self.sets.all().map(|_| (Usage::default(), 0)).collect();
        for response in &self.held {
            let (usage, verdict) = (self.extras.usage(response), response.verdict);
            summary.verdicts[verdict as usize] += usage;
            if verdict == Verdict::Skipped {
                continue;
            }
            let (held, picked) = &mut by_set[response.tables.index()];
            *held += usage;
            *picked += usage.disk * u128::from(verdict == Verdict::Pressure);
            match (response.foreign, verdict.is_selected()) {
                (true, true) => summary.foreign_selected += usage,
                (true, false) => summary.foreign_kept += usage,
                (false, _) => {}
            }
        }
        let mut by_table = BTreeMap::<_, (Usage, u128)>::new();
        for (set, (held, picked)) in self.sets.all().zip(by_set) {
            for name in self.sets.names(set).filter(|_| held.responses > 0) {
                let sum = by_table.entry(name).or_default();
                *sum = (sum.0 + held, sum.1 + picked);
            }
        }

        let is_held = |name: &&TableName| by_table.contains_key(&TableName::parsed(name.as_str()));
        summary.matched = self.rules.named_tables().filter(is_held).cloned().collect();
        let most_picked = by_table.iter().max_by_key(|(_, (_, picked))| *picked);
        summary.picked_table =
            (most_picked.filter(|(_, (_, picked))| *picked > 0)).map(|(name, _)| name.owned());
        let mut tables = Vec::from_iter(by_table);
        tables.sort_by_key(|(_, (held, _))| Reverse(held.disk));
        summary.tables = (tables.into_iter().take(MAX_TABLES))
            .map(|(name, (held, _))| (name.owned(), held))
            .collect();
    }
}

#[cfg(test)]
mod tests;
