//! What became of each selected response. All of a broker's counts are sums of this one table.

use std::time::Duration;

pub use super::fates::Fate;
use super::fates::{FATES, Fates};
use crate::{
    api::TableName,
    pinot::{Entry, ResponseId},
    retention::{Evicted, EvictedByTable, NO_TABLE, Response, Usage, Verdict},
};

impl Fate {
    /// What it becomes at a complete listing. `None`: whatever that listing's rules decide.
    fn after(self, listed: bool) -> Option<Self> {
        match (self, listed) {
            (Self::Waiting, true) => None,
            (_, true) => Some(Self::Failed),
            (Self::Doubted | Self::Deleted, false) => Some(Self::Deleted),
            (Self::Waiting | Self::Failed | Self::Gone, false) => Some(Self::Gone),
        }
    }
}

/// Eight bytes a response: a hash, and in its low bits the rule, the fate, the attempts and whether
/// the latest listing had it. A collision can miscount a response or keep it; it cannot delete one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Row(u64);

impl Row {
    const LISTED: u64 = 1 << 7;

    fn key(id: &ResponseId, submitted_ms: i64) -> u64 {
        id.key(submitted_ms) >> 8
    }

    fn new(key: u64, rule: usize, fate: Fate, spent: Option<u8>) -> Self {
        let spent = spent.map_or(0, |spent| u64::from(spent) + 1);
        Self(key << 8 | spent << 5 | (fate as u64) << 2 | rule as u64)
    }

    fn rule(self) -> usize {
        (self.0 & 0b11) as usize
    }

    fn fate(self) -> Fate {
        FATES[(self.0 >> 2 & 0b111) as usize]
    }

    fn spent(self) -> Option<u8> {
        ((self.0 >> 5 & 0b11) as u8).checked_sub(1)
    }

    fn is_listed(self) -> bool {
        self.0 & Self::LISTED != 0
    }
}

#[derive(Debug, Default)]
pub struct Ledger {
    table: Fates,
    /// Every response in `table` that a listing could still change, but for those in the queue.
    rows: Vec<Row>,
    doubted: Vec<Response>,
    /// The part of `table` that the listing under way has shown to be there.
    listed: Fates,
    /// The unexpired among them that were counted as deleted.
    undeleted: EvictedByTable,
}

/// What a complete listing showed.
#[derive(Debug, Default)]
pub struct Reconciled {
    /// The responses to delete that were never tried.
    pub untried: Vec<Response>,
    /// The others, with the attempts that they have spent.
    pub tried: Vec<(Response, u8)>,
    /// Those in doubt that did go.
    pub confirmed: Vec<Response>,
    /// The unexpired ones that were counted as deleted, and are still there.
    pub undeleted: EvictedByTable,
    returned: [u64; FATES.len()],
}

impl Reconciled {
    /// How many responses of this fate were listed again.
    pub fn returned(&self, fate: Fate) -> u64 {
        self.returned[fate as usize]
    }
}

impl Ledger {
    pub fn fates(&self) -> &Fates {
        &self.table
    }

    /// Keeps only the counts.
    pub fn close(&mut self) {
        (self.rows, self.doubted) = Default::default();
    }

    /// Gives a response from the queue its fate. One that is still waiting keeps its attempts.
    pub fn record(&mut self, response: &Response, fate: Fate, spent: Option<u8>) {
        let (key, rule) = (
            Row::key(&response.id, response.submitted_ms),
            response.verdict as usize,
        );
        self.table
            .transfer(rule, Some(Fate::Waiting), Some(fate), response.usage());
        self.rows.push(Row::new(key, rule, fate, spent));
        if fate == Fate::Doubted {
            self.doubted.push(response.clone());
        }
    }

    /// The queue must have been recorded first.
    pub fn begin_listing(&mut self) {
        self.rows.iter_mut().for_each(|row| row.0 &= !Row::LISTED);
        self.rows.sort_unstable();
        (self.listed, self.undeleted) = Default::default();
    }

    fn find(&self, id: &ResponseId, submitted_ms: i64) -> Option<usize> {
        if self.rows.is_empty() {
            return None;
        }
        (self
            .rows
            .binary_search_by_key(&Row::key(id, submitted_ms), |row| row.0 >> 8))
        .ok()
    }

    fn row_of(&self, response: &Response) -> Option<Row> {
        self.find(&response.id, response.submitted_ms)
            .map(|index| self.rows[index])
    }

    pub fn note_listed(&mut self, entry: &Entry) {
        let found = (entry.id.as_ref().zip(entry.submitted_ms))
            .and_then(|(id, submitted_ms)| self.find(id, submitted_ms));
        let Some(row) = found
            .map(|index| &mut self.rows[index])
            .filter(|row| !row.is_listed())
        else {
            return;
        };
        row.0 |= Row::LISTED;
        let usage = Usage::of_entry(entry);
        self.listed.0[row.rule()][row.fate() as usize] += usage;
        if row.fate() == Fate::Deleted && row.rule() != Verdict::Expired as usize {
            let tables = entry.tables.iter().flatten().map(String::as_str);
            let none = (tables.clone().count() == 0).then_some(NO_TABLE);
            let youngest = Duration::MAX;
            (self.undeleted).add(
                tables.chain(none).map(TableName::parse),
                Evicted { usage, youngest },
            );
        }
    }

    /// Brings every count into row with a complete listing, and takes on what it selected: all of
    /// it, or unless `anew` only what was waiting and has not been tried.
    pub fn reconcile(&mut self, mut selected: Vec<Response>, anew: bool) -> Reconciled {
        let mut outcome = Reconciled::default();
        for (rule, (before, listed)) in self.table.0.into_iter().zip(self.listed.0).enumerate() {
            for (fate, (before, listed)) in FATES.into_iter().zip(before.into_iter().zip(listed)) {
                outcome.returned[fate as usize] += listed.responses;
                self.table
                    .transfer(rule, Some(fate), fate.after(true), listed);
                self.table
                    .transfer(rule, Some(fate), fate.after(false), before - listed);
            }
        }
        selected.retain(|response| {
            let (wanted, spent) = match self.row_of(response) {
                Some(row) => (row.fate() == Fate::Waiting, row.spent()),
                None => (anew, None),
            };
            if wanted {
                self.table.transfer(
                    response.verdict as usize,
                    None,
                    Some(Fate::Waiting),
                    response.usage(),
                );
                outcome
                    .tried
                    .extend(spent.map(|spent| (response.clone(), spent)));
            }
            wanted && spent.is_none()
        });
        outcome.untried = selected;
        outcome.undeleted = std::mem::take(&mut self.undeleted);
        outcome.confirmed = std::mem::take(&mut self.doubted);
        (outcome.confirmed)
            .retain(|response| self.row_of(response).is_some_and(|row| !row.is_listed()));
        self.rows = (self.rows.iter())
            .filter(|row| row.fate().after(row.is_listed()) == Some(Fate::Failed))
            .map(|row| Row::new(row.0 >> 8, row.rule(), Fate::Failed, None))
            .collect();
        for (response, _) in outcome.tried.extract_if(.., |_| !anew) {
            self.record(&response, Fate::Failed, None);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn response(id: usize) -> Response {
        Response {
            id: ResponseId::parse(&(id + 1).to_string()).unwrap(),
            submitted_ms: 1,
            bytes: 1 << id,
            disk_kib: 0,
            foreign: false,
            tables: Default::default(),
            verdict: Verdict::TooOld,
        }
    }

    /// One response of each fate, whose size is the bit of that fate.
    fn one_of_each() -> (Ledger, Vec<Response>) {
        let (mut ledger, responses) = (Ledger::default(), Vec::from_iter((0..5).map(response)));
        ledger.reconcile(responses.clone(), true);
        for (response, fate) in responses.iter().zip(FATES) {
            ledger.record(response, fate, Some(1));
        }
        (ledger, responses)
    }

    fn list(ledger: &mut Ledger, responses: &[Response], anew: bool) -> Reconciled {
        ledger.begin_listing();
        for response in responses.iter().chain(responses) {
            ledger.note_listed(&Entry {
                id: Some(response.id.clone()),
                submitted_ms: Some(response.submitted_ms),
                bytes: Some(response.bytes),
                ..Entry::default()
            });
        }
        ledger.reconcile(responses.to_vec(), anew)
    }

    fn bytes(ledger: &Ledger) -> [u128; 5] {
        FATES.map(|fate| ledger.fates().total(fate).bytes)
    }

    #[test]
    fn what_is_no_longer_listed_was_deleted_if_we_may_have_deleted_it_and_else_is_gone() {
        let (mut ledger, responses) = one_of_each();

        let outcome = list(&mut ledger, &[], true);

        assert_eq!(bytes(&ledger), [0, 0, 0, 0b01010, 0b10101]);
        assert_eq!(outcome.confirmed, [responses[1].clone()]);
    }

    #[test]
    fn what_is_listed_again_has_failed_whatever_was_said_and_takes_its_size_along() {
        let (mut ledger, responses) = one_of_each();

        let outcome = list(&mut ledger, &responses, true);

        assert_eq!(bytes(&ledger), [1, 0, 0b11110, 0, 0]);
        assert_eq!(outcome.tried, [(responses[0].clone(), 1)]);
        assert_eq!(
            (outcome.untried.len(), outcome.returned(Fate::Deleted)),
            (0, 1)
        );
    }

    #[test]
    fn a_reused_id_is_another_response() {
        let (mut ledger, responses) = one_of_each();
        let reused = Response {
            submitted_ms: 2,
            ..responses[3].clone()
        };

        let outcome = list(&mut ledger, &[reused], true);

        assert_eq!(
            (outcome.untried.len(), outcome.returned(Fate::Deleted)),
            (1, 0)
        );
    }

    #[test]
    fn a_listing_that_only_checks_takes_on_nothing_new_and_retries_nothing() {
        let (mut ledger, responses) = one_of_each();

        let outcome = list(&mut ledger, &[responses[0].clone(), response(9)], false);

        assert_eq!((outcome.tried.len(), outcome.untried.len()), (0, 0));
        assert_eq!(bytes(&ledger)[..3], [0, 0, 1]);
    }
}
