//! When a policy's regular runs are.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::tz::TimeZone;
use k8s_openapi::jiff::Timestamp;

use super::{Invalid, NOT_BOTH, PolicySpec, SHORT_INTERVAL, ZONE_ALONE, cron, require};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(5 * 60);

#[derive(Debug, Clone)]
pub enum Timing {
    Interval(Duration),
    Schedule(Box<Schedule>),
}

/// A cron schedule that is known to come round.
#[derive(Debug, Clone)]
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl PolicySpec {
    pub fn timing(&self) -> Result<Timing, Invalid> {
        let Some(schedule) = &self.schedule else {
            let interval = self.interval.map_or(DEFAULT_INTERVAL, |span| span.0);
            require(self.time_zone.is_none(), "spec.timeZone", ZONE_ALONE)?;
            require(interval.as_secs() >= 1, "spec.interval", SHORT_INTERVAL)?;
            return Ok(Timing::Interval(interval));
        };
        require(self.interval.is_none(), "spec", NOT_BOTH)?;
        Ok(Timing::Schedule(Box::new(Schedule::new(
            schedule,
            self.time_zone.as_deref(),
        )?)))
    }
}

impl Schedule {
    fn new(text: &str, zone: Option<&str>) -> Result<Self, Invalid> {
        let zone = zone.map_or(Ok(TimeZone::UTC), |name| {
            TimeZone::get(name)
                .ok()
                .filter(|zone| !zone.is_unknown())
                .ok_or_else(|| {
                    Invalid::new(
                        "spec.timeZone",
                        format!(
                            "{name:?} is not a time zone: write an IANA name, such as Europe/Berlin"
                        ),
                    )
                })
        })?;
        let invalid = |problem| Invalid::new("spec.schedule", format!("{text:?} {problem}"));
        let advice = match text.trim_start() {
            line if line.starts_with("@every") => "set interval in its place",
            line if line.contains("TZ=") => "put the zone in timeZone",
            _ => "write five fields, such as \"0 3 * * *\", or @daily",
        };
        // What a CronJob refuses is left to croner, which also takes 7 for Sunday, L, W and #.
        let line = cron::spell_out(text).unwrap_or_else(|| text.into());
        let cron = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::All)
            .build()
            .parse(&line)
            .map_err(|error| invalid(format!("is not a schedule ({error}): {advice}")))?;
        let schedule = Self { cron, zone };
        // With no year field, a date that comes at all comes again and again.
        match schedule.next_after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(schedule),
            None => Err(invalid(
                "never comes: write a day that the month has".into(),
            )),
        }
    }

    /// The first slot after `time`.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        // kube and croner are on different major versions of jiff.
        let local = jiff::Timestamp::from_second(time.as_second())
            .ok()?
            .to_zoned_datetime(self.zone.clone());
        let next = self.cron.find_next_occurrence(&local, false).ok()?;
        Timestamp::from_second(next.timestamp().as_second()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots<const N: usize>(text: &str, zone: &str, after: &str) -> [String; N] {
        let schedule = Schedule::new(text, Some(zone)).unwrap();
        let mut time = after.parse().unwrap();
        [(); N].map(|()| {
            time = schedule.next_after(time).unwrap();
            time.to_string()
        })
    }

    #[test]
    fn a_time_that_dst_repeats_runs_once() {
        let runs = slots("30 2 * * *", "Europe/Berlin", "2026-10-24T12:00:00Z");
        assert_eq!(runs, ["2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"]);
        // Nor does a run that ends in the repeated hour bring the time back.
        assert_eq!(
            slots("30 2 * * *", "Europe/Berlin", "2026-10-25T01:10:00Z"),
            ["2026-10-26T01:30:00Z"]
        );
    }

    #[test]
    fn a_time_that_dst_skips_runs_just_after_the_gap() {
        let runs = slots("30 2 * * *", "Europe/Berlin", "2026-03-28T12:00:00Z");
        assert_eq!(runs, ["2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"]);
    }

    #[test]
    fn zero_is_sunday_and_either_day_field_is_enough() {
        let runs = slots("0 0 13 * 0", "UTC", "2026-01-05T00:00:00Z");
        assert_eq!(
            runs,
            [
                "2026-01-11T00:00:00Z",
                "2026-01-13T00:00:00Z",
                "2026-01-18T00:00:00Z"
            ]
        );
    }

    #[test]
    fn the_forms_that_a_cronjob_takes_are_taken() {
        for (text, next) in [
            ("@hourly", "2026-01-05T01:00:00Z"),
            ("@midnight", "2026-01-06T00:00:00Z"),
            ("@weekly", "2026-01-11T00:00:00Z"),
            ("@annually", "2027-01-01T00:00:00Z"),
            ("5/15 * * * *", "2026-01-05T00:05:00Z"),
            ("0 3 ? * tue-fri", "2026-01-06T03:00:00Z"),
            ("0 0 */10 * 3", "2026-01-07T00:00:00Z"),
            ("0 0 29 2 *", "2028-02-29T00:00:00Z"),
        ] {
            assert_eq!(slots(text, "UTC", "2026-01-05T00:00:00Z"), [next], "{text}");
        }
    }

    /// 2026-01-03 is a Saturday.
    #[test]
    fn the_corners_of_cron_are_read_as_a_cronjob_reads_them() {
        for (text, day) in [
            ("0 0 * * 1/2", "05"),
            ("0 0 * * mon/3", "05"),
            ("0 0 */1 * 2", "06"),
            ("0 0 5,* * 2", "06"),
            ("0 0 9 * ?/1", "09"),
            ("0 0 9 * 1,*", "09"),
            ("0 0 9 * +1", "05"),
            ("0 0 * * 2-2/99999", "06"),
            ("? ? 7 ? *", "07"),
            ("0 0 ,8,,9, * *", "08"),
        ] {
            let next = slots(text, "UTC", "2026-01-03T12:00:00Z");
            assert_eq!(next, [format!("2026-01-{day}T00:00:00Z")], "{text}");
        }
    }

    #[test]
    fn some_lines_that_a_cronjob_refuses_are_taken() {
        for (text, day) in [
            ("0 0 * * 7", "04"),
            ("0 0 * * sat-sun", "04"),
            ("0 0 L * *", "31"),
            ("0 0 * * 1#2", "12"),
        ] {
            let next = slots(text, "UTC", "2026-01-03T12:00:00Z");
            assert_eq!(next, [format!("2026-01-{day}T00:00:00Z")], "{text}");
        }
    }

    #[test]
    fn a_bad_schedule_says_what_to_write() {
        for (text, zone, advice) in [
            ("0 0 30 2 *", "UTC", "never comes"),
            ("0 0 3 * * *", "UTC", "five fields"),
            ("61 * * * *", "UTC", "five fields"),
            ("@every 1h", "UTC", "set interval"),
            ("CRON_TZ=UTC 0 3 * * *", "UTC", "in timeZone"),
            ("@daily", "Berlin", "IANA name"),
            ("@daily", "Etc/Unknown", "IANA name"),
        ] {
            let error = Schedule::new(text, Some(zone)).unwrap_err().to_string();
            assert!(error.contains(advice), "{error}");
        }
    }
}
