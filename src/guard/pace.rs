//! When to look next: a pure function of the last look.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(250);
/// In a burst so fast that [`SHORTEST`] would use up the headroom.
const HURRIED: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(60);
/// After a look or a delete that failed.
const RETRY: Duration = Duration::from_secs(2);
/// The default of `maxWriteRate`, in bytes a second. A sidecar's listings are cheap enough that
/// even 500 MiB a second, more than any broker that was measured, cannot fill the room between two.
const WITHOUT_SIDECAR: u64 = 100 << 20;
const WITH_SIDECAR: u64 = 250 << 20;

/// Sizes are disk sizes, and rates are bytes a second.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pace {
    pub size: f64,
    pub low_mark: f64,
    pub high_mark: f64,
    pub capacity: f64,
    pub rate_seen: f64,
    /// The surge, spread over the reaction time.
    pub surge_rate: f64,
    /// The policy's `maxWriteRate`.
    pub max_rate: Option<u64>,
    pub has_sidecar: bool,
    /// How long Pinot's list takes. A sidecar's listing counts as taking no time.
    pub took: Duration,
    /// Whether any of it is Pinot's list, and that has been timed more than once.
    pub is_costly: bool,
}

/// Each runs from the start of one listing to the start of the next.
impl Pace {
    fn room(self) -> f64 {
        (self.capacity - self.size).max(0.0)
    }

    /// Its list hurts a broker: it may take a tenth of the time below the low mark, and half above.
    /// If the store will reach the low mark before the next look, the shorter rest is used now.
    fn least_gap(self) -> Duration {
        let to_low_mark = match self.low_mark - self.size {
            below if below > 0.0 && self.is_costly => seconds(below / self.rate_seen),
            _ => Duration::ZERO,
        };
        to_low_mark.min(10 * self.took).max(2 * self.took)
    }

    fn max_rate(self) -> f64 {
        let default = if self.has_sidecar {
            WITH_SIDECAR
        } else {
            WITHOUT_SIDECAR
        };
        self.max_rate.unwrap_or(default) as f64
    }

    fn assumed_rate(self) -> f64 {
        self.max_rate()
            .max(self.surge_rate)
            .max(2.0 * self.rate_seen)
    }

    /// Before half of the room can be written, if listing allows.
    pub fn gap(self) -> Duration {
        seconds(self.room() / 2.0 / self.assumed_rate())
            .clamp(self.shortest(), LONGEST)
            .max(self.least_gap())
    }

    /// It is shorter if a surge could take an eighth of the headroom meanwhile, as long as listing
    /// then takes no more than a tenth of the time.
    fn shortest(self) -> Duration {
        let needed = seconds((self.capacity - self.high_mark) / 8.0 / self.surge_rate);
        needed.max(10 * self.took).clamp(HURRIED, SHORTEST)
    }

    /// When something is left undone.
    pub fn retry_gap(self) -> Duration {
        self.gap().min(RETRY).max(self.least_gap())
    }

    /// After a look that gave no listing. A list that failed has its rest from the broker's budget.
    pub fn retry_gap_after_failure(self) -> Duration {
        let took = Duration::ZERO;
        Self { took, ..self }.retry_gap()
    }

    /// How long after a look began the store cannot have reached its high mark. It is less if the
    /// next look would be long overdue by then.
    pub fn surely_below_high_mark(self) -> Duration {
        let to_high_mark = seconds((self.high_mark - self.size).max(0.0) / self.assumed_rate());
        to_high_mark.min(self.gap() * 3 / 2)
    }

    /// How long after a look began it still says anything: until the store could be full. The
    /// policy's own rate is only an assumption, so that gets `patience` more.
    pub fn good_for(self, patience: Duration) -> Duration {
        let to_fill = |rate: f64| seconds(self.room() / rate).min(100 * LONGEST);
        let next_look_due = self.gap() + 2 * self.took + RETRY / 2;
        (to_fill(self.max_rate()) + patience).min(to_fill(self.surge_rate).max(next_look_due))
    }

    /// Whether the gap that listing allows would let the room fill.
    pub fn is_too_slow(self) -> bool {
        self.least_gap().as_secs_f64() * self.max_rate().max(self.rate_seen) > self.room()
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
            high_mark: 800.0,
            surge_rate: 0.0,
            max_rate: Some(100),
            has_sidecar: false,
            is_costly: true,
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
            (100.0, 1),
            (200.0, 1),
            (9000.0, 1),
            (9000.0, 20),
            (9000.0, 30),
        ];
        let gaps = gaps.map(|(surge_rate, took_ms)| {
            let pace = Pace {
                surge_rate,
                ..look(990.0, 0.0, took_ms)
            };
            pace.gap().as_millis()
        });
        assert_eq!(gaps, [250, 125, 100, 200, 250]);
    }

    #[test]
    fn with_a_sidecar_and_no_written_rate_the_fastest_broker_cannot_fill_the_room_between_looks() {
        let capacity = (1000 << 20) as f64;
        let gaps = [false, true].map(|has_sidecar| {
            let pace = Pace {
                capacity,
                max_rate: None,
                has_sidecar,
                ..look(0.0, 0.0, 1)
            };
            pace.gap().as_secs()
        });
        assert_eq!(gaps, [5, 2]);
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
