//! When to look next: a pure function of the last look.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(250);
/// In a burst so fast that [`SHORTEST`] would use up the headroom.
const HURRIED: Duration = Duration::from_millis(25);
const LONGEST: Duration = Duration::from_secs(60);
/// After a look or a delete that failed.
const RETRY: Duration = Duration::from_secs(2);

/// Sizes are disk sizes, and rates are bytes a second.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pace {
    pub size: f64,
    pub low_mark: f64,
    pub capacity: f64,
    pub rate_seen: f64,
    /// The highest rate of the last looks. It fades by half in a second.
    pub peak_rate: f64,
    pub max_rate: f64,
    /// How long a listing takes.
    pub took: Duration,
}

/// Each runs from the start of one listing to the start of the next.
impl Pace {
    fn room(self) -> f64 {
        (self.capacity - self.size).max(0.0)
    }

    /// Listing hurts a broker: it may take a tenth of the time below the low mark, and half above.
    /// If the store will reach the low mark before the next look, the shorter rest is used now.
    fn least_gap(self) -> Duration {
        let to_low_mark = match self.low_mark - self.size {
            ..=0.0 => Duration::ZERO,
            below => seconds(below / self.rate_seen),
        };
        to_low_mark.min(10 * self.took).max(2 * self.took)
    }

    /// Before half of the room can be written, if listing allows.
    pub fn gap(self) -> Duration {
        let rate = self.max_rate.max(2.0 * self.rate_seen);
        seconds(self.room() / 2.0 / rate)
            .clamp(SHORTEST, LONGEST)
            .min(self.hurried_gap().unwrap_or(LONGEST))
            .max(self.least_gap())
    }

    /// Before an eighth of what lies above the low mark is written, if that is sooner than
    /// [`SHORTEST`] and listing then takes no more than a tenth of the time.
    fn hurried_gap(self) -> Option<Duration> {
        let gap = seconds((self.capacity - self.low_mark) / 8.0 / self.peak_rate);
        Some(gap.max(HURRIED).max(10 * self.took)).filter(|&gap| gap < SHORTEST)
    }

    /// When something is left undone.
    pub fn retry_gap(self) -> Duration {
        self.gap().min(RETRY).max(self.least_gap())
    }

    /// How long the room would last in the fastest burst.
    pub fn time_to_fill(self) -> Duration {
        seconds(self.room() / self.max_rate).min(100 * LONGEST)
    }

    /// Whether the gap that listing allows would let the room fill.
    pub fn is_too_slow(self) -> bool {
        self.least_gap().as_secs_f64() * self.max_rate.max(self.rate_seen) > self.room()
    }
}

fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A store of 1,000 that can be written at 100 a second.
    fn look(size: f64, rate_seen: f64, took_ms: u64) -> Pace {
        let took = Duration::from_millis(took_ms);
        Pace {
            size,
            low_mark: 600.0,
            capacity: 1000.0,
            rate_seen,
            peak_rate: 0.0,
            max_rate: 100.0,
            took,
        }
    }

    #[test]
    fn the_next_look_comes_before_half_of_the_room_can_be_written() {
        let roomy = Pace {
            capacity: f64::INFINITY,
            ..look(0.0, 0.0, 1)
        };
        let gaps = [
            look(0.0, 0.0, 1),
            look(800.0, 10.0, 1),
            look(0.0, 250.0, 1),
            look(2000.0, 0.0, 1),
            roomy,
        ];
        assert_eq!(
            gaps.map(|look| look.gap().as_millis()),
            [5000, 1000, 1000, 250, 60_000]
        );
    }

    #[test]
    fn a_very_fast_burst_is_looked_at_more_often_if_listing_is_cheap() {
        let gaps = [
            (200.0, 1),
            (1000.0, 1),
            (9000.0, 1),
            (9000.0, 10),
            (9000.0, 30),
        ];
        let gaps = gaps.map(|(peak_rate, took_ms)| {
            let pace = Pace {
                peak_rate,
                ..look(800.0, 0.0, took_ms)
            };
            pace.gap().as_millis()
        });
        assert_eq!(gaps, [1000, 50, 25, 100, 1000]);
    }

    #[test]
    fn listing_takes_a_tenth_of_the_time_below_the_low_mark_and_half_above() {
        let gaps = [
            look(500.0, 0.0, 9000),
            look(600.0, 0.0, 9000),
            look(500.0, 4.0, 9000),
            look(599.0, 50.0, 9000),
        ];
        assert_eq!(gaps.map(|look| look.gap().as_secs()), [90, 18, 25, 18]);
    }

    #[test]
    fn a_failure_is_retried_within_seconds_but_no_sooner_than_listing_allows() {
        let gaps = [
            look(0.0, 0.0, 1),
            look(900.0, 0.0, 1),
            look(900.0, 0.0, 3000),
        ];
        assert_eq!(
            gaps.map(|look| look.retry_gap().as_millis()),
            [2000, 500, 6000]
        );
    }

    #[test]
    fn listing_is_too_slow_if_the_room_can_fill_between_two() {
        let looks = [
            look(800.0, 0.0, 1000),
            look(800.0, 0.0, 1001),
            look(800.0, 200.0, 600),
            look(0.0, 0.0, 1001),
        ];
        assert_eq!(looks.map(Pace::is_too_slow), [false, true, true, true]);
    }
}
