//! What became of each selected response. All of a broker's counts are sums of this one table.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use super::queue::ATTEMPTS;
use crate::{
    pinot::{Entry, ResponseId},
    retention::{Response, TableSet, Usage, Verdict},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Waiting,
    /// Its delete got a success that was not Pinot's. The next listing decides.
    Doubted,
    Failed,
    Deleted,
    Gone,
}

const FATES: [Fate; 5] = [
    Fate::Waiting,
    Fate::Doubted,
    Fate::Failed,
    Fate::Deleted,
    Fate::Gone,
];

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
struct Line(u64);

impl Line {
    const LISTED: u64 = 1 << 7;

    /// A restarted broker may reuse an id, but not with the same time.
    fn key(id: &ResponseId, submitted_ms: i64) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((id, submitted_ms)) >> 8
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

/// By rule and by fate.
type Table = [[Usage; FATES.len()]; Verdict::RULES.len()];

#[derive(Debug, Default)]
pub struct Ledger {
    table: Table,
    /// Every response in `table` that a listing could still change, but for those in the queue.
    lines: Vec<Line>,
    doubted: Vec<Response>,
    /// The part of `table` that the listing under way has shown to be there.
    listed: Table,
    /// The unexpired among them that were counted as deleted.
    undeleted: HashMap<TableSet, Usage>,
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
    pub undeleted: HashMap<TableSet, Usage>,
    returned: [u64; FATES.len()],
}

impl Reconciled {
    /// How many responses of this fate were listed again.
    pub fn returned(&self, fate: Fate) -> u64 {
        self.returned[fate as usize]
    }
}

impl Ledger {
    pub fn of(&self, rule: Verdict, fate: Fate) -> Usage {
        self.table[rule as usize][fate as usize]
    }

    pub fn total(&self, fate: Fate) -> Usage {
        self.table.iter().map(|rule| rule[fate as usize]).sum()
    }

    /// What is no longer on the broker.
    pub fn removed(&self) -> Usage {
        self.total(Fate::Deleted) + self.total(Fate::Gone)
    }

    /// Counts from zero, but for what is waiting.
    pub fn start_again(&mut self) {
        self.lines.retain(|line| line.fate() == Fate::Waiting);
        self.doubted.clear();
        (self.table.iter_mut()).for_each(|rule| rule[1..].fill(Usage::default()));
    }

    /// Keeps only the counts.
    pub fn close(&mut self) {
        (self.lines, self.doubted) = Default::default();
    }

    fn transfer(&mut self, rule: usize, from: Option<Fate>, to: Option<Fate>, usage: Usage) {
        let counts = &mut self.table[rule];
        if let Some(from) = from {
            counts[from as usize] = counts[from as usize] - usage;
        }
        if let Some(to) = to {
            counts[to as usize] += usage;
        }
    }

    /// Gives a response from the queue its fate. One that is still waiting keeps its attempts.
    pub fn record(&mut self, response: &Response, fate: Fate, spent: Option<u8>) {
        let (key, rule) = (
            Line::key(&response.id, response.submitted_ms),
            response.verdict as usize,
        );
        self.transfer(rule, Some(Fate::Waiting), Some(fate), response.usage());
        self.lines.push(Line::new(key, rule, fate, spent));
        if fate == Fate::Doubted {
            self.doubted.push(response.clone());
        }
    }

    /// Gives each failed response one more attempt, should the listing under way select it.
    pub fn reopen_failed(&mut self) {
        for line in self
            .lines
            .iter_mut()
            .filter(|line| line.fate() == Fate::Failed)
        {
            let reopened = Line::new(line.0 >> 8, line.rule(), Fate::Waiting, Some(ATTEMPTS - 1));
            line.0 = reopened.0 | line.0 & Line::LISTED;
        }
        for rule in self.table.iter_mut().chain(&mut self.listed) {
            let failed = std::mem::take(&mut rule[Fate::Failed as usize]);
            rule[Fate::Waiting as usize] += failed;
        }
    }

    /// The queue must have been recorded first.
    pub fn begin_listing(&mut self) {
        self.lines
            .iter_mut()
            .for_each(|line| line.0 &= !Line::LISTED);
        self.lines.sort_unstable();
        (self.listed, self.undeleted) = Default::default();
    }

    fn find(&self, id: &ResponseId, submitted_ms: i64) -> Option<usize> {
        if self.lines.is_empty() {
            return None;
        }
        (self
            .lines
            .binary_search_by_key(&Line::key(id, submitted_ms), |line| line.0 >> 8))
        .ok()
    }

    fn line_of(&self, response: &Response) -> Option<Line> {
        self.find(&response.id, response.submitted_ms)
            .map(|index| self.lines[index])
    }

    pub fn note_listed(&mut self, entry: &Entry) {
        let found = (entry.id.as_ref().zip(entry.submitted_ms))
            .and_then(|(id, submitted_ms)| self.find(id, submitted_ms));
        let Some(line) = found
            .map(|index| &mut self.lines[index])
            .filter(|line| !line.is_listed())
        else {
            return;
        };
        line.0 |= Line::LISTED;
        let usage = Usage::of(entry.bytes.unwrap_or(0));
        self.listed[line.rule()][line.fate() as usize] += usage;
        if line.fate() == Fate::Deleted && line.rule() != Verdict::Expired as usize {
            let tables = TableSet::of(entry.tables.as_deref().unwrap_or_default());
            *self.undeleted.entry(tables).or_default() += usage;
        }
    }

    /// Brings every count into line with a complete listing, and takes on what it selected: all of
    /// it, or unless `anew` only what was waiting and has not been tried.
    pub fn reconcile(&mut self, mut selected: Vec<Response>, anew: bool) -> Reconciled {
        let mut outcome = Reconciled::default();
        for (rule, (before, listed)) in self.table.into_iter().zip(self.listed).enumerate() {
            for (fate, (before, listed)) in FATES.into_iter().zip(before.into_iter().zip(listed)) {
                outcome.returned[fate as usize] += listed.responses;
                self.transfer(rule, Some(fate), fate.after(true), listed);
                self.transfer(rule, Some(fate), fate.after(false), before - listed);
            }
        }
        selected.retain(|response| {
            let (wanted, spent) = match self.line_of(response) {
                Some(line) => (line.fate() == Fate::Waiting, line.spent()),
                None => (anew, None),
            };
            if wanted {
                self.transfer(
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
            .retain(|response| self.line_of(response).is_some_and(|line| !line.is_listed()));
        self.lines = (self.lines.iter())
            .filter(|line| line.fate().after(line.is_listed()) == Some(Fate::Failed))
            .map(|line| Line::new(line.0 >> 8, line.rule(), Fate::Failed, None))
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
            tables: TableSet::of(&[]),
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
        FATES.map(|fate| ledger.total(fate).bytes)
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
