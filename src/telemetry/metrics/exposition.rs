//! Writes the series out for a scrape.

use std::fmt;

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

use super::{BROKER_GAUGES, POLICY_GAUGES, Series, State};
use crate::{api::Counters, leader::Leadership};

type Labels<'a> = Vec<(&'static str, &'a str)>;

impl Collector for State {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let leading = self.leadership.get().is_some_and(Leadership::is_leading);
        encoder
            .encode_descriptor(
                "leader",
                "Whether this replica holds the Lease",
                None,
                MetricType::Gauge,
            )?
            .encode_gauge(&i64::from(leading))?;
        encoder
            .encode_descriptor(
                "build_info",
                "The operator's version",
                None,
                MetricType::Gauge,
            )?
            .encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?
            .encode_gauge(&1_i64)?;

        let help = "Whether the leader may watch a namespace of --watch-namespaces";
        let mut family =
            encoder.encode_descriptor("namespace_watched", help, None, MetricType::Gauge)?;
        for (namespace, kinds) in self.namespaces.lock().iter().filter(|_| leading) {
            let watched = i64::from(kinds.values().all(|&watched| watched));
            family
                .encode_family(&[("watched_namespace", namespace.as_str())])?
                .encode_gauge(&watched)?;
        }

        let policies = self.policies.lock();
        let mut family =
            |(name, help), kind, samples: &dyn Fn(&Series) -> Vec<(Labels<'_>, i64)>| {
                let mut family = encoder.encode_descriptor(name, help, None, kind)?;
                for ((namespace, policy), series) in policies.iter().filter(|_| leading) {
                    for (more, value) in samples(series) {
                        let labels = [("policy_namespace", namespace.as_str()), ("policy", policy)]
                            .into_iter()
                            .chain(more);
                        let labels: Vec<_> = labels
                            .map(|(label, value)| (label, escape(value)))
                            .collect();
                        let mut sample = family.encode_family(&labels)?;
                        match kind {
                            MetricType::Counter => sample
                                .encode_counter::<NoLabelSet, _, u64>(&(value as u64), None)?,
                            _ => sample.encode_gauge(&value)?,
                        }
                    }
                }
                Ok(())
            };

        family(
            ("runs", "Runs that ended"),
            MetricType::Counter,
            &|series| {
                series
                    .runs
                    .iter()
                    .map(|((phase, reason), &count)| {
                        (
                            vec![("phase", phase.as_str()), ("reason", reason)],
                            count as i64,
                        )
                    })
                    .collect()
            },
        )?;
        family(
            ("deletes", "Selected responses, by what became of them"),
            MetricType::Counter,
            &|series| {
                let Counters {
                    deleted,
                    already_gone,
                    failed,
                    ..
                } = series.counted.counters;
                [
                    ("deleted", deleted),
                    ("already_gone", already_gone),
                    ("failed", failed),
                ]
                .map(|(outcome, count)| (vec![("outcome", outcome)], count as i64))
                .into()
            },
        )?;
        family(
            ("freed_bytes", "The size of deleted responses"),
            MetricType::Counter,
            &|series| vec![(vec![], series.counted.counters.bytes_freed as i64)],
        )?;
        family(
            (
                "retries",
                "Requests to Pinot and lookups that were tried again",
            ),
            MetricType::Counter,
            &|series| vec![(vec![], series.counted.retries as i64)],
        )?;
        for (index, gauge) in POLICY_GAUGES.into_iter().enumerate() {
            family(gauge, MetricType::Gauge, &|series| {
                series.gauges[index]
                    .map(|value| (vec![], value))
                    .into_iter()
                    .collect()
            })?;
        }
        for (index, gauge) in BROKER_GAUGES.into_iter().enumerate() {
            family(gauge, MetricType::Gauge, &|series| {
                series
                    .brokers
                    .iter()
                    .filter_map(|(name, gauges)| {
                        Some((vec![("broker", name.as_str())], gauges[index]?))
                    })
                    .collect()
            })?;
        }
        Ok(())
    }
}

/// prometheus-client writes a label's value as it is, and a controller chooses a broker's name.
fn escape(value: &str) -> String {
    value
        .replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('\n', r"\n")
}
