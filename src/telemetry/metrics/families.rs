//! Every metric of a policy or a broker: its name, its help, and where its value comes from.

use std::{cmp::Reverse, collections::BTreeMap, sync::atomic::Ordering::Relaxed, time::Duration};

use super::series::Series;
use crate::{
    api::{Phase, Reason},
    engine::LastListing,
    retention::Usage,
};

const MAX_TABLES: usize = 10;

pub(super) type LastListings = BTreeMap<String, Option<LastListing>>;
pub(super) type Sample = (Vec<(&'static str, String)>, Value);

pub(super) enum Value {
    Whole(i64),
    Seconds(Duration),
    /// The sum of the times, and each bucket's upper end with its own count.
    Histogram(Duration, Vec<(f64, u64)>),
}

pub(super) enum Source {
    Policy(fn(&Series) -> Option<Value>),
    /// Each broker that has been listed. Its values stand while later listings fail.
    Broker(fn(&Series, &LastListing) -> Option<Value>),
    Labelled(fn(&Series, &LastListings) -> Vec<Sample>),
}

pub(super) struct Family {
    pub name: &'static str,
    pub help: &'static str,
    pub source: Source,
}

pub(super) const COUNTERS: &[Family] = &[
    Family {
        name: "runs",
        help: "Runs that ended",
        source: Source::Labelled(runs),
    },
    Family {
        name: "deletes",
        help: "Selected responses, by what became of them",
        source: Source::Labelled(|Series { counted, .. }, _| {
            by(
                "outcome",
                [
                    ("deleted", counted.deleted),
                    ("already_gone", counted.already_gone),
                    ("failed", counted.failed),
                ],
            )
        }),
    },
    Family {
        name: "evictions",
        help: "Unexpired responses that were deleted, by the rule that took them",
        source: Source::Labelled(|Series { counted, .. }, _| {
            by(
                "rule",
                [
                    ("too_old", counted.too_old),
                    ("over_budget", counted.over_budget),
                    ("pressure", counted.pressure),
                ],
            )
        }),
    },
    Family {
        name: "table_evictions",
        help: "Unexpired responses that were deleted, by table",
        source: Source::Labelled(|series, _| {
            let tables = series
                .counted
                .by_table
                .iter()
                .filter(|_| series.policy.names_tables);
            by(
                "table",
                tables.map(|(table, count)| (table.as_str(), *count)),
            )
        }),
    },
    Family {
        name: "freed_bytes",
        help: "The disk size of deleted responses",
        source: Source::Policy(|series| Some(whole(series.counted.bytes_freed))),
    },
    Family {
        name: "overruns",
        help: "Times that the guard found a store within 2 % of its capacity or of its inodes",
        source: Source::Policy(|series| Some(whole(series.fleet.overruns.load(Relaxed)))),
    },
    Family {
        name: "retries",
        help: "Requests to Pinot and lookups that were tried again",
        source: Source::Policy(|series| Some(whole(series.counted.retries))),
    },
];

pub(super) const HISTOGRAMS: &[Family] = &[Family {
    name: "evicted_idle_seconds",
    help: "The time since the last use of each response that pressure took",
    source: Source::Labelled(idle_times),
}];

pub(super) const GAUGES: &[Family] = &[
    Family {
        name: "policy_ready",
        help: "Whether the policy's Ready condition is True; absent while it is Unknown",
        source: Source::Policy(|series| series.policy.ready.map(whole)),
    },
    Family {
        name: "policy_guarded",
        help: "Whether the policy's Guarded condition is True; absent without a guard",
        source: Source::Policy(|series| series.policy.guarded.map(whole)),
    },
    Family {
        name: "policy_suspended",
        help: "Whether the policy is suspended",
        source: Source::Policy(|series| Some(whole(series.policy.suspended))),
    },
    Family {
        name: "policy_dry_run",
        help: "Whether the policy is a dry run",
        source: Source::Policy(|series| Some(whole(series.policy.dry))),
    },
    Family {
        name: "policy_min_age_seconds",
        help: "The policy's minAge",
        source: Source::Policy(|series| Some(Value::Seconds(series.policy.rules.min_age))),
    },
    Family {
        name: "policy_created_timestamp_seconds",
        help: "When the policy was created",
        source: Source::Policy(|series| series.policy.created.map(whole)),
    },
    Family {
        name: "last_success_timestamp_seconds",
        help: "When a run last succeeded that was not dry",
        source: Source::Policy(|series| series.policy.last_success.map(whole)),
    },
    Family {
        name: "next_run_timestamp_seconds",
        help: "When the next scheduled run is due",
        source: Source::Policy(|series| series.policy.next_run.map(whole)),
    },
    Family {
        name: "consecutive_failures",
        help: "Runs that failed since the last success",
        source: Source::Policy(|series| series.policy.failures.map(whole)),
    },
    Family {
        name: "consecutive_interruptions",
        help: "Runs that were interrupted in a row",
        source: Source::Policy(|series| series.policy.interruptions.map(whole)),
    },
    Family {
        name: "youngest_evicted_age_seconds",
        help: "The youngest response taken by a run that evicted in the last ten minutes",
        source: Source::Policy(|series| series.youngest_evicted().map(Value::Seconds)),
    },
    Family {
        name: "table_disk_bytes",
        help: "The disk size of the policy's largest tables, as listed",
        source: Source::Labelled(|series, brokers| {
            let tables = largest_tables(brokers).into_iter();
            by("table", tables.filter(|_| series.policy.names_tables))
        }),
    },
    Family {
        name: "broker_listed",
        help: "Whether the broker's last listing succeeded",
        source: Source::Labelled(|_, brokers| {
            by(
                "broker",
                brokers.iter().map(|(name, seen)| {
                    (
                        name.as_str(),
                        seen.as_ref().is_some_and(|seen| !seen.stale).into(),
                    )
                }),
            )
        }),
    },
    Family {
        name: "broker_disk_bytes",
        help: "The disk size of the broker's store as listed, before deletes",
        source: Source::Broker(|_, seen| Some(whole(seen.summary.store_bytes()))),
    },
    Family {
        name: "broker_capacity_bytes",
        help: "The room that the guard knows the broker's store to have",
        source: Source::Broker(|_, seen| seen.capacity.map(whole)),
    },
    Family {
        name: "broker_high_mark_bytes",
        help: "The size at which the guard starts to delete from the broker's store",
        source: Source::Broker(|_, seen| Some(whole(seen.summary.fullness?.disk.high))),
    },
    Family {
        name: "policy_surge_bytes",
        help: "The most written to one store within the guard's reaction time, in the last 25 hours",
        source: Source::Policy(|series| series.fleet.surge.lock().map(whole)),
    },
    Family {
        name: "broker_budget_bytes",
        help: "The policy's maxSizePerBroker",
        source: Source::Broker(|series, _| series.policy.rules.max_bytes.map(whole)),
    },
    Family {
        name: "broker_list_duration_seconds",
        help: "How long the broker's last listing took",
        source: Source::Broker(|_, seen| Some(Value::Seconds(seen.summary.origin.took))),
    },
    Family {
        name: "broker_responses",
        help: "Responses left on the broker after deletes",
        source: Source::Broker(|_, seen| Some(whole(seen.remaining().responses))),
    },
    Family {
        name: "broker_bytes",
        help: "The bytesWritten of the responses left on the broker after deletes",
        source: Source::Broker(|_, seen| Some(whole(seen.remaining().bytes))),
    },
    Family {
        name: "broker_sidecar_used",
        help: "Whether the broker's last listing came from its sidecar",
        source: Source::Broker(|series, seen| {
            (series.policy.has_sidecar).then(|| whole(seen.summary.origin.overview.is_some()))
        }),
    },
    Family {
        name: "broker_responses_being_read",
        help: "Responses that a client has read within minAge; needs a sidecar that sees reads",
        source: Source::Broker(|_, seen| {
            let sees_reads = !seen.summary.origin.overview?.reads_unseen;
            sees_reads.then(|| whole(seen.summary.being_read))
        }),
    },
    Family {
        name: "broker_other_bytes",
        help: "The disk size of files in the store that are no response; needs the sidecar",
        source: Source::Broker(|_, seen| Some(whole(seen.summary.origin.overview?.other_bytes))),
    },
    Family {
        name: "broker_filesystem_free_bytes",
        help: "What is free on the store's file system; needs the sidecar",
        source: Source::Broker(|_, seen| {
            Some(whole(seen.summary.origin.overview?.file_system?.free_bytes))
        }),
    },
    Family {
        name: "broker_filesystem_free_inodes",
        help: "The free inodes of that file system, if it limits them; needs the sidecar",
        source: Source::Broker(|_, seen| {
            let disk = seen.summary.origin.overview?.file_system?;
            disk.can_run_out_of_inodes()
                .then(|| whole(disk.free_inodes))
        }),
    },
    Family {
        name: "broker_over_budget",
        help: "Whether what is left on the broker is over budget",
        source: Source::Broker(|series, seen| {
            let rules = &series.policy.rules;
            rules
                .has_budget()
                .then(|| whole(rules.is_over_budget(seen.remaining() - seen.summary.foreign_kept)))
        }),
    },
];

impl Family {
    pub fn samples(&self, series: &Series, brokers: &LastListings) -> Vec<Sample> {
        match self.source {
            Source::Policy(value) => Vec::from_iter(value(series).map(|value| (Vec::new(), value))),
            Source::Broker(value) => brokers
                .iter()
                .filter_map(|(name, seen)| {
                    Some((
                        vec![("broker", name.clone())],
                        value(series, seen.as_ref()?)?,
                    ))
                })
                .collect(),
            Source::Labelled(samples) => samples(series, brokers),
        }
    }
}

/// Sizes come from brokers, and may be absurd.
fn whole(number: impl TryInto<i64>) -> Value {
    Value::Whole(number.try_into().unwrap_or(i64::MAX))
}

fn by<'a>(label: &'static str, values: impl IntoIterator<Item = (&'a str, u64)>) -> Vec<Sample> {
    let sample = |(name, value): (&str, _)| (vec![(label, name.to_owned())], whole(value));
    values.into_iter().map(sample).collect()
}

/// Every way in which a run can end.
fn endings() -> impl Iterator<Item = (String, String)> {
    use Reason::*;

    let of_brokers = [BrokersFailed, DeletesFailed, Unauthorized, TargetMissed];
    let of_the_whole = [
        Interrupted,
        Superseded,
        Cancelled,
        Timeout,
        NoBrokers,
        DiscoveryFailed,
        InvalidSpec,
        SecretUnusable,
        AlreadyStarted,
        OwnerLost,
    ];
    let succeeded = [Succeeded, DryRun].map(|reason| (Phase::Succeeded, reason));
    let partly = of_brokers.map(|reason| (Phase::PartiallyFailed, reason));
    let failed = of_brokers
        .into_iter()
        .chain(of_the_whole)
        .map(|reason| (Phase::Failed, reason));
    (succeeded.into_iter().chain(partly).chain(failed))
        .map(|(phase, reason)| (format!("{phase:?}"), reason.to_string()))
}

/// `increase()` does not see a series that is born at 1, so each is there from 0.
fn runs(series: &Series, _: &LastListings) -> Vec<Sample> {
    let mut runs: BTreeMap<_, _> = endings().map(|ending| (ending, 0)).collect();
    runs.extend(series.runs.clone());
    let sample = |((phase, reason), count): (_, u64)| {
        (vec![("phase", phase), ("reason", reason)], whole(count))
    };
    runs.into_iter().map(sample).collect()
}

fn idle_times(series: &Series, _: &LastListings) -> Vec<Sample> {
    let times = &series.counted.idle_times;
    // The encoder writes the largest number as +Inf.
    let bucket = |(end, count): (Option<u64>, _)| (end.map_or(f64::MAX, |end| end as f64), count);
    let sample = |is_paged: bool| {
        let buckets = times.buckets(is_paged).map(bucket).collect();
        let labels = vec![("paged", is_paged.to_string())];
        (labels, Value::Histogram(times.sum(is_paged), buckets))
    };
    [false, true].map(sample).into()
}

fn largest_tables(brokers: &LastListings) -> Vec<(&str, u64)> {
    let mut sums = BTreeMap::<_, Usage>::new();
    for (name, usage) in brokers
        .values()
        .flatten()
        .flat_map(|seen| &*seen.summary.tables)
    {
        *sums.entry(name).or_default() += *usage;
    }
    let mut tables: Vec<_> = sums
        .into_iter()
        .map(|(name, usage)| (name.as_str(), usage.disk_bytes()))
        .collect();
    tables.sort_by_key(|&(_, size)| Reverse(size));
    tables.truncate(MAX_TABLES);
    tables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_summed_over_brokers_and_only_the_ten_largest_are_kept() {
        let broker = |first: u64| {
            let table = |n: u64| {
                (
                    crate::api::TableName::parsed(format!("t{n}")),
                    Usage::of(n << 12),
                )
            };
            let mut listing = LastListing::default();
            listing.summary.tables = (first..first + 10).map(table).collect();
            (first.to_string(), Some(listing))
        };
        let brokers = [broker(0), broker(9)].into();

        let tables = largest_tables(&brokers);

        assert_eq!(tables.len(), 10);
        assert_eq!((tables[0], tables[9].0), (("t9", 22 << 12), "t10"));
    }
}
