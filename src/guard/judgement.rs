//! What a look's listings come to, given how the store has fared since the last one.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Surge,
    pace::Pace,
    surge::{Rates, WriteLog},
};
use crate::{
    engine::{Link, Look, MAX_IN_FLIGHT, Settings, join_shared, judge_store},
    retention::{Burst, Fullness, Recent, Shortage, Unlisted, Usage, reaction_time},
};

/// How many deletes a second a broker is taken to manage, until that has been measured.
const ASSUMED_RATE: u64 = 200;
/// A file system may take this long to free what was deleted.
const FREEING_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Judgement {
    /// When the look began and ended.
    pub time: Range<Instant>,
    /// When it ended, by the operator's clock.
    pub at_ms: i64,
    is_from_sidecars: bool,
    /// What the marks were set for.
    pub surge: Surge,
    /// Since when every look has found the store at a high mark.
    pub pressed_since: Option<Instant>,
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

impl Judgement {
    /// Until when a sidecar that has fallen silent can be waited for, in place of a costly list.
    pub fn can_wait_for_sidecar(&self) -> Option<Instant> {
        (self.is_from_sidecars).then(|| self.time.start + self.pace.surely_below_high_mark())
    }

    /// Whether the next look is likely to find something to delete.
    pub fn could_be_short_soon(&self) -> bool {
        let expected = self.pace.size + self.pace.rate_seen * self.pace.gap().as_secs_f64();
        self.shortage.is_any() || self.fullness.is_some() && expected >= self.pace.high_mark
    }
}

/// What is carried from one look at a store to the next. It names no response.
#[derive(Debug, Default)]
pub struct History {
    /// Of the last look that had listings to judge.
    pub last: Option<Judgement>,
    /// How many responses that look has left to be deleted, and what has been deleted since.
    pub owed: u64,
    pub deleted: Usage,
    /// The disk size of what was deleted before each of the last looks.
    deleted_before: VecDeque<(Instant, u128)>,
    pub writes: WriteLog,
    /// How many deletes may be in flight to each broker.
    pub concurrency: usize,
}

impl History {
    fn fullness(&self) -> Option<&Fullness> {
        self.last.as_ref()?.fullness.as_ref()
    }

    /// Applies rule 4 to the look's listings, and starts afresh from there.
    pub fn judge(
        &mut self,
        now: Instant,
        look: &mut Look,
        links: &[Arc<Link>],
        settings: &Settings,
        rates: &Rates,
    ) -> Judgement {
        let (list_time, is_costly) = list_time(look);
        let reaction_time = reaction_time(list_time);
        let unseen = links
            .iter()
            .filter(|it| !look.shows(it))
            .map(|it| last_held(it))
            .sum();
        let unlisted = unlisted(look).unwrap_or_default();
        if settings.shared_store {
            join_shared(&mut Vec::from_iter(
                look.parts.iter_mut().map(|it| &mut it.listing),
            ));
        }

        let at_ms = links.first().map_or(0, |link| link.network.now_ms());
        let surge = {
            let mut surges = rates.surges.lock();
            self.writes.learn(&look.parts, reaction_time, &mut surges);
            surges.within(at_ms, reaction_time)
        };
        self.deleted_before
            .retain(|(at, _)| now < *at + FREEING_TIME);
        self.deleted_before.push_back((now, self.deleted.disk));
        let before = self.fullness().copied();
        let recent = Recent {
            surge: surge.bytes,
            unseen,
            deleted: self.deleted_before.iter().map(|(_, disk)| disk).sum(),
            others: before.map_or(0, |it| it.others),
            unlisted,
        };
        let was_behind = self.owed > self.deleted.responses;
        let elapsed = self.last.as_ref().map(|last| look.began - last.time.start);
        let unfinished = self.last.as_ref().filter(|_| was_behind);
        let burst = Burst {
            unfinished: unfinished.map(|it| it.shortage).unwrap_or_default(),
            size_before: before.map(|it| it.disk.used),
            deletes_per_second: self.delete_rate(elapsed, was_behind, settings),
        };
        let members = links.iter().map(|link| &link.member);
        let mut listings = Vec::from_iter(look.parts.iter_mut().map(|it| &mut it.listing));
        let fullness = judge_store(settings, members, &mut listings, recent, burst);

        let shortage = fullness.map(|it| it.shortage().or(burst.unfinished));
        let shortage = shortage.unwrap_or_default();
        let has_grown = |(it, before): (Fullness, Fullness)| it.disk.used > before.disk.used;
        let is_outgrown = was_behind && fullness.zip(before).is_some_and(has_grown);
        self.concurrency = self.next_concurrency(is_outgrown, shortage, settings);
        let size = fullness.map_or(0.0, |it| it.disk.used as f64);
        let pace = Pace {
            size,
            low_mark: fullness.map_or(f64::INFINITY, |it| it.disk.low as f64),
            high_mark: fullness.map_or(0.0, |it| it.disk.high as f64),
            capacity: fullness.map_or(f64::INFINITY, |it| size + it.free() as f64),
            rate_seen: self.write_rate(size, elapsed),
            surge_rate: surge.bytes as f64 / reaction_time.as_secs_f64(),
            max_rate: rates.max,
            has_sidecar: settings.sidecar,
            took: list_time.unwrap_or_default(),
            is_costly,
        };
        let is_losing =
            is_outgrown && before.is_some_and(|it| is_in_danger(&it, self.deleted.disk, settings));
        let streak = |holds: bool, so_far: fn(&Judgement) -> u32| match holds {
            true => self.last.as_ref().map_or(0, so_far).saturating_add(1),
            false => 0,
        };
        let is_pressed = fullness.is_some_and(|it| it.shortage().is_any());
        let pressed_before = self.last.as_ref().and_then(|last| last.pressed_since);
        let judgement = Judgement {
            time: look.began..now,
            at_ms,
            is_from_sidecars: look.parts.iter().all(|part| part.is_sidecars),
            surge,
            pressed_since: is_pressed.then(|| pressed_before.unwrap_or(look.began)),
            fullness,
            shortage,
            pace,
            losing_looks: streak(is_losing, |last| last.losing_looks),
            slow_looks: streak(pace.is_too_slow(), |last| last.slow_looks),
        };

        self.last = Some(judgement.clone());
        self.owed = 0;
        self.deleted = Usage::default();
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
            None if is_outgrown && self.deleted.responses > 0 => {
                (2 * self.concurrency).min(MAX_IN_FLIGHT)
            }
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

/// How long the slowest of a look's lists from Pinot usually takes, and whether any of them has been
/// timed more than once.
fn list_time(look: &Look) -> (Option<Duration>, bool) {
    let by_pinot = look.parts.iter().filter(|part| !part.is_sidecars);
    let timings = by_pinot.map(|part| part.link.broker.known().lists.timing);
    let is_settled = timings.clone().any(|it| it.is_settled());
    (
        timings.map(|it| it.usual().unwrap_or_default()).max(),
        is_settled,
    )
}

/// What a broker that gave no listing had written to a shared store when it was last seen.
fn last_held(link: &Link) -> Usage {
    let known = link.broker.known();
    let last = known.last_listing.as_ref();
    let own = last.map(|it| it.remaining() - it.summary.foreign_kept - it.summary.foreign_selected);
    own.unwrap_or_default()
}

/// A sidecar that stops answering does not make the disk any larger, or any emptier.
fn unlisted(look: &Look) -> Option<Unlisted> {
    if look
        .parts
        .iter()
        .any(|it| it.listing.origin().overview.is_some())
    {
        return None;
    }
    look.parts.iter().find_map(|part| {
        let known = part.link.broker.known();
        Some(
            known
                .last_from_sidecar
                .as_ref()?
                .unlisted(part.listing.broker_id()),
        )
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
