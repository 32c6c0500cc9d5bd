//! Writes the series out for a scrape.

use std::{fmt, iter::repeat};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

use super::{
    State,
    families::{COUNTERS, GAUGES, HISTOGRAMS, Value},
};
use crate::leader::Leadership;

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
        let policies: Vec<_> = (policies.iter().filter(|_| leading))
            .map(|(key, series)| (key, series, series.fleet.last_listings()))
            .collect();
        let kinds = [
            (COUNTERS, MetricType::Counter),
            (GAUGES, MetricType::Gauge),
            (HISTOGRAMS, MetricType::Histogram),
        ];
        let of_kind = |(families, kind): (&'static [_], _)| families.iter().zip(repeat(kind));
        for (family, kind) in kinds.into_iter().flat_map(of_kind) {
            let mut encoder = encoder.encode_descriptor(family.name, family.help, None, kind)?;
            for ((namespace, policy), series, brokers) in &policies {
                for (more, value) in family.samples(series, brokers) {
                    let own = [
                        ("policy_namespace", namespace.clone()),
                        ("policy", policy.clone()),
                    ];
                    let labels: Vec<_> = own.into_iter().chain(more).collect();
                    let mut sample = encoder.encode_family(&labels)?;
                    match (kind, value) {
                        (MetricType::Counter, Value::Whole(count)) => {
                            sample.encode_counter::<NoLabelSet, _, u64>(&(count as u64), None)?
                        }
                        (_, Value::Whole(number)) => sample.encode_gauge(&number)?,
                        (_, Value::Seconds(time)) => sample.encode_gauge(&time.as_secs_f64())?,
                        (_, Value::Histogram(sum, buckets)) => {
                            let (sum, count) =
                                (sum.as_secs_f64(), buckets.iter().map(|it| it.1).sum());
                            sample.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
