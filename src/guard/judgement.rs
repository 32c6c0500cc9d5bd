//! What a look's listings come to, given how the store has fared since the last one.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    look::{Brokers, Look},
    pace::Pace,
    policy::Policy,
    sender::MAX_IN_FLIGHT,
    surge::WriteLog,
};
use crate::{
    retention::{Burst, Fullness, Recent, Shortage, Summary, Unlisted, Usage, reaction_time},
    source::{Settings, join_shared, judge_store},
};

/// How many deletes a second a broker is taken to manage, until that has been measured.
const ASSUMED_RATE: u64 = 200;
/// A file system may take this long to free what was deleted.
const FREEING_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Judgement {
    /// When the look began and ended.
    pub time: Range<Instant>,
    /// `None` if the capacity is unknown.
    pub fullness: Option<Fullness>,
    /// What the guard deletes for: a high mark that was reached now, or on the way down from one.
    pub shortage: Shortage,
    pub pace: Pace,
    /// How many looks in a row have found the store outgrowing its deletes.
    pub losing_looks: u32,
    /// How many looks in a row have been too slow for the store's room.
    pub slow_looks: u32,
}

/// What is carried from one look at a store to the next. It names no response.
#[derive(Debug, Default)]
pub struct History {
    /// Of the last look that had listings to judge.
    pub last: Option<Judgement>,
    /// What the rules selected then, and the table that rule 4 picked the most from.
    pub picked: Usage,
    pub picked_table: Option<String>,
    /// How many of those picks each broker has yet to delete.
    owed: BTreeMap<String, u64>,
    /// What has been deleted since.
    deleted: Usage,
    /// The disk size of what was deleted before each of the last looks.
    deleted_before: VecDeque<(Instant, u128)>,
    pub writes: WriteLog,
    /// How many deletes may be in flight to each broker.
    pub concurrency: usize,
}

impl History {
    pub fn fullness(&self) -> Option<&Fullness> {
        self.last.as_ref()?.fullness.as_ref()
    }

    /// Whether the store was at a high mark.
    pub fn is_pressed(&self) -> bool {
        self.fullness().is_some_and(|it| it.shortage().is_any())
    }

    pub fn note_picked(&mut self, summary: &Summary) {
        self.picked += summary.selected();
        let table = summary.picked_table.as_ref().map(ToString::to_string);
        self.picked_table = self.picked_table.take().or(table);
    }

    pub fn owe(&mut self, broker: &str, responses: u64) {
        self.owed.insert(broker.into(), responses);
    }

    pub fn is_owed(&self, broker: &str) -> bool {
        self.owed
            .get(broker)
            .is_some_and(|&responses| responses > 0)
    }

    pub fn keep_owed(&mut self, is_kept: impl Fn(&String) -> bool) {
        self.owed.retain(|broker, _| is_kept(broker));
    }

    pub fn deleted(&mut self, broker: &str, usage: Usage) {
        self.deleted += usage;
        if let Some(owed) = self.owed.get_mut(broker) {
            *owed = owed.saturating_sub(1);
        }
    }

    pub fn has_deleted(&self) -> bool {
        self.deleted.responses > 0
    }

    /// Applies rule 4 to the look's listings, and starts afresh from there.
    pub fn judge(
        &mut self,
        now: Instant,
        look: &mut Look,
        brokers: &Brokers,
        policy: &mut Policy,
    ) -> Judgement {
        let settings = policy.settings.clone();
        let times = ListTimes::of(look, brokers);
        let reaction_time = times.reaction_time;
        let is_unseen =
            |name: &String| !look.listings.contains_key(name) && !look.covered.contains(name);
        let unseen = brokers
            .iter()
            .filter(|(name, _)| is_unseen(name))
            .map(|(_, it)| it.held)
            .sum();

        let unlisted = unlisted(look, brokers).unwrap_or_default();
        let mut listings = Vec::from_iter(look.listings.values_mut());
        if settings.shared_store {
            join_shared(&mut listings);
        }
        self.writes
            .learn(now, &listings, reaction_time, &mut policy.surges);
        self.deleted_before
            .retain(|(at, _)| now < *at + FREEING_TIME);
        self.deleted_before.push_back((now, self.deleted.disk));
        let before = self.fullness().copied();
        let recent = Recent {
            surge: policy.surges.within(now, reaction_time),
            unseen,
            deleted: self.deleted_before.iter().map(|(_, disk)| disk).sum(),
            others: before.map_or(0, |it| it.others),
            unlisted,
        };
        let was_behind = self.owed.values().any(|&responses| responses > 0);
        let elapsed = self.last.as_ref().map(|last| look.since - last.time.start);
        let burst = Burst {
            unfinished: self
                .last
                .as_ref()
                .filter(|_| was_behind)
                .map(|it| it.shortage)
                .unwrap_or_default(),
            size_before: before.map(|it| it.disk.used),
            deletes_per_second: self.delete_rate(elapsed, was_behind, &settings),
        };
        let found = brokers.values().map(|it| &it.broker);
        let fullness = judge_store(&settings, found, &mut listings, recent, burst);

        let shortage = fullness
            .map(|it| it.shortage().or(burst.unfinished))
            .unwrap_or_default();
        let is_outgrown = was_behind
            && fullness
                .zip(before)
                .is_some_and(|(it, before)| it.disk.used > before.disk.used);
        self.concurrency = self.next_concurrency(is_outgrown, shortage, &settings);
        let size = fullness.map_or(0.0, |it| it.disk.used as f64);
        let pace = Pace {
            size,
            low_mark: fullness.map_or(f64::INFINITY, |it| it.disk.low as f64),
            high_mark: fullness.map_or(0.0, |it| it.disk.high as f64),
            capacity: fullness.map_or(f64::INFINITY, |it| size + it.free() as f64),
            rate_seen: self.write_rate(size, elapsed),
            surge_rate: recent.surge as f64 / reaction_time.as_secs_f64(),
            max_rate: policy.max_write_rate,
            has_sidecar: settings.sidecar,
            took: times.took,
            is_costly: times.is_costly,
        };
        let is_losing =
            is_outgrown && before.is_some_and(|it| is_in_danger(&it, self.deleted.disk, &settings));
        let streak = |holds: bool, so_far: fn(&Judgement) -> u32| match holds {
            true => self.last.as_ref().map_or(0, so_far).saturating_add(1),
            false => 0,
        };
        let judgement = Judgement {
            time: look.since..now,
            fullness,
            shortage,
            pace,
            losing_looks: streak(is_losing, |last| last.losing_looks),
            slow_looks: streak(pace.is_too_slow(), |last| last.slow_looks),
        };

        self.last = Some(judgement.clone());
        self.picked = Usage::default();
        self.picked_table = None;
        self.deleted = Usage::default();
        self.owed.clear();
        judgement
    }

    /// It doubles while the store outgrows deletes that work, unless the policy has fixed it.
    fn next_concurrency(
        &self,
        is_outgrown: bool,
        shortage: Shortage,
        settings: &Settings,
    ) -> usize {
        match settings.max_concurrency {
            None if is_outgrown && self.has_deleted() => (2 * self.concurrency).min(MAX_IN_FLIGHT),
            None if shortage.is_any() => self.concurrency.max(settings.concurrency()),
            _ => settings.concurrency(),
        }
    }

    /// Bytes a second since the last look, for a store that has this size now.
    fn write_rate(&self, size: f64, elapsed: Option<Duration>) -> f64 {
        let growth = |before: &Fullness| size + self.deleted.disk as f64 - before.disk.used as f64;
        let written = self.fullness().map_or(0.0, growth).max(0.0);
        written / elapsed.unwrap_or_default().as_secs_f64().max(0.001)
    }

    /// Deletes a second. They show what the broker can manage only if it had more to do.
    fn delete_rate(&self, elapsed: Option<Duration>, was_behind: bool, settings: &Settings) -> u64 {
        let measured = elapsed.map_or(0, |it| {
            (self.deleted.responses as f64 / it.as_secs_f64()) as u64
        });
        let assumed = ASSUMED_RATE.min(settings.deletes_per_second.unwrap_or(u64::MAX));
        match was_behind && measured > 0 {
            true => measured,
            false => measured.max(assumed),
        }
    }
}

/// How long the listings of a look usually take.
struct ListTimes {
    /// The slowest of them.
    took: Duration,
    reaction_time: Duration,
    /// See [`Pace::is_costly`].
    is_costly: bool,
}

impl ListTimes {
    fn of(look: &Look, brokers: &Brokers) -> Self {
        let listed = || look.listings.keys().filter_map(|name| brokers.get(name));
        let by_pinot = listed().filter(|it| !it.uses_sidecar());
        Self {
            took: listed().map(|it| it.usual_time()).max().unwrap_or_default(),
            reaction_time: reaction_time(by_pinot.map(|it| it.usual_time()).max()),
            is_costly: listed().any(|it| it.is_costly()),
        }
    }
}

/// A sidecar that stops answering does not make the disk any larger, or any emptier.
fn unlisted(look: &Look, brokers: &Brokers) -> Option<Unlisted> {
    if look
        .listings
        .values()
        .any(|it| it.origin().overview.is_some())
    {
        return None;
    }
    look.listings.iter().find_map(|(name, listing)| {
        let sighted = brokers.get(name)?.evidence.sighted.as_ref()?;
        Some(sighted.unlisted(listing.broker_id()))
    })
}

/// Whether a store that outgrows its deletes is worth telling of, given how full it was at the last
/// look and what has been deleted since.
///
/// Without a limit on their rate, the guard has half of the headroom in which to speed up. It then
/// holds the store at the halfway point with large responses, so each look finds it a little above.
fn is_in_danger(before: &Fullness, deleted: u128, settings: &Settings) -> bool {
    let is_limited = settings.deletes_per_second.is_some();
    let left = (before.disk.used - before.writing).saturating_sub(deleted);
    left > before.disk.halfway() || is_limited && before.shortage().is_any()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_is_in_danger_if_its_deletes_did_not_bring_it_back_to_the_halfway_point() {
        for (used, deleted, deletes_per_second, expected) in [
            (85, 1, None, false),
            (85, 1, Some(2), true),
            (93, 3, None, false),
            (93, 2, None, true),
        ] {
            let mut before = Fullness::default();
            (before.disk.high, before.disk.capacity) = (80, 100);
            before.disk.used = used;
            let settings = Settings {
                deletes_per_second,
                ..Settings::default()
            };

            let found = is_in_danger(&before, deleted, &settings);

            assert_eq!(found, expected, "{used} less {deleted}");
        }
    }
}
