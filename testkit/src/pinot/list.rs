//! The list of responses, as each version of Pinot writes it.

use std::io::Write;

use bytes::Bytes;
use futures::stream::{self, StreamExt};

use super::reply::{CHUNK, Chunks};
use super::store::Stored;

/// A release of Pinot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    /// Before cursors: there is no response store.
    V1_2,
    /// The first with cursors. Reuses ids after a restart.
    V1_3,
    /// Reuses ids after a restart.
    V1_4,
    /// The default.
    V1_5,
    /// A DELETE with no id removes all that has expired.
    V1_6,
}

impl Version {
    /// Every version that has a response store.
    pub const WITH_CURSORS: [Self; 4] = [Self::V1_3, Self::V1_4, Self::V1_5, Self::V1_6];

    /// The size of a list entry, as observed on Pinot's own classes.
    pub fn entry_size(self) -> usize {
        match self {
            Self::V1_2 | Self::V1_3 => 1328,
            Self::V1_4 | Self::V1_5 => 1668,
            Self::V1_6 => 1826,
        }
    }
}

/// The statistics of a query, which make up most of an entry.
const STATISTICS: &str = "numDocsScanned totalDocs numEntriesScannedInFilter \
    numEntriesScannedPostFilter numServersQueried numServersResponded numSegmentsQueried \
    numSegmentsProcessed numSegmentsMatched numConsumingSegmentsQueried \
    numConsumingSegmentsProcessed numConsumingSegmentsMatched minConsumingFreshnessTimeMs \
    numSegmentsPrunedByBroker numSegmentsPrunedByServer numSegmentsPrunedInvalid \
    numSegmentsPrunedByLimit numSegmentsPrunedByValue brokerReduceTimeMs offlineThreadCpuTimeNs \
    realtimeThreadCpuTimeNs offlineSystemActivitiesCpuTimeNs realtimeSystemActivitiesCpuTimeNs \
    offlineResponseSerializationCpuTimeNs realtimeResponseSerializationCpuTimeNs \
    offlineTotalCpuTimeNs realtimeTotalCpuTimeNs explainPlanNumEmptyFilterSegments \
    explainPlanNumMatchAllFilterSegments";

const SINCE_1_4: &str = concat!(
    r#""numGroupsWarningLimitReached":false,"clientRequestId":null,"#,
    r#""offlineThreadMemAllocatedBytes":0,"realtimeThreadMemAllocatedBytes":0,"#,
    r#""offlineResponseSerMemAllocatedBytes":0,"realtimeResponseSerMemAllocatedBytes":0,"#,
    r#""offlineTotalMemAllocatedBytes":0,"realtimeTotalMemAllocatedBytes":0,"#,
    r#""pools":[-1],"rlsFiltersApplied":false,"groupsTrimmed":false,"#,
);

/// Writes the entries of one broker.
pub(super) struct Template {
    /// All that lies between the id and the times, which is the same in every entry.
    middle: String,
    size: usize,
}

impl Template {
    pub(super) fn new(version: Version, host: &str, port: u16) -> Self {
        let mut middle = format!(r#""brokerId":"Broker_{host}_{port}","#);
        middle.extend(STATISTICS.split(' ').map(|name| format!(r#""{name}":0,"#)));
        if version >= Version::V1_4 {
            middle.push_str(SINCE_1_4);
        }
        middle.push_str(r#""offset":0,"numRows":100,"cursorResultWriteTimeMs":4,"#);
        middle.push_str(r#""cursorFetchTimeMs":0,"#);
        middle.push_str(&format!(r#""brokerHost":"{host}","brokerPort":{port},"#));
        Self {
            middle,
            size: version.entry_size(),
        }
    }

    pub(super) fn write(&self, stored: &Stored, out: &mut Vec<u8>) {
        let start = out.len();
        let Stored {
            id,
            submitted,
            expires,
            bytes,
            tables,
            ..
        } = stored;
        write!(
            out,
            "{{\"numRowsResultSet\":1000,\"partialResult\":false,\"exceptions\":[],\
             \"numGroupsLimitReached\":false,\"timeUsedMs\":12,\"requestId\":\"{id}\",{}\
             \"submissionTimeMs\":{submitted},\"expirationTimeMs\":{expires},\
             \"bytesWritten\":{bytes},\"tablesQueried\":{tables},\"traceInfo\":{{\"server\":\"",
            self.middle
        )
        .expect("a write to memory");
        // The trace takes up what is missing from the observed size.
        let end = b"\"}}";
        out.resize(out.len().max(start + self.size - end.len()), b'-');
        out.extend_from_slice(end);
    }

    /// The JSON array of `responses` and then `verbatim`, written as the client reads it.
    pub(super) fn list(self, responses: Vec<Stored>, verbatim: Vec<String>) -> Chunks {
        let (mut responses, mut verbatim) = (responses.into_iter(), verbatim.into_iter());
        let mut pending = vec![b'['];
        let mut left = responses.len() + verbatim.len();
        if left == 0 {
            pending.push(b']');
        }
        let chunks = std::iter::from_fn(move || {
            pending.reserve(CHUNK + self.size);
            while left > 0 && pending.len() < CHUNK {
                match responses.next() {
                    Some(stored) => self.write(&stored, &mut pending),
                    None => pending.extend(verbatim.next()?.bytes()),
                }
                left -= 1;
                pending.push(if left == 0 { b']' } else { b',' });
            }
            let rest = pending.split_off(pending.len().min(CHUNK));
            let chunk = std::mem::replace(&mut pending, rest);
            (!chunk.is_empty()).then(|| Ok(Bytes::from(chunk)))
        });
        stream::iter(chunks).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pinot::Response;
    use crate::pinot::store::Store;

    #[tokio::test]
    async fn a_list_is_json_with_entries_of_the_observed_size() {
        let mut store = Store::default();
        store.add(0, 100, &Response::expired());
        for version in Version::WITH_CURSORS {
            let responses = store.responses.values().cloned().collect();
            let list = Template::new(version, "127.192.0.1", 8099).list(responses, Vec::new());
            let chunks: Vec<Bytes> = list.map(Result::unwrap).collect().await;
            let body = chunks.concat();

            assert_eq!(chunks[0].len(), CHUNK);
            let entries: Vec<serde_json::Value> = serde_json::from_slice(&body).unwrap();
            assert_eq!(entries.len(), 100);
            let size = body.len() / 100;
            assert!(
                size.abs_diff(version.entry_size()) < 50,
                "{version:?}: {size}"
            );
        }
    }
}
