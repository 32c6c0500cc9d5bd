//! The last samples. Making one visits every response, which would be nearly all that an idle
//! sidecar does.

use std::{collections::HashMap, sync::Arc};

use super::{index::Index, sample::sample};
use crate::protocol::{Item, Writer};

/// One for the guard's looks, and one for its checks.
const KEPT: usize = 2;

type Sample = Arc<[Item<Arc<Writer>>]>;

#[derive(Default)]
pub struct LastSamples {
    /// The index's changes and reads when they were made.
    made_from: (u64, HashMap<u64, i64>),
    by_limit: Vec<(usize, Sample)>,
}

impl LastSamples {
    pub fn get_or_make(&mut self, index: &Index, limit: usize) -> Sample {
        if self.made_from.0 != index.changes || self.made_from.1 != index.read_ms {
            self.made_from = (index.changes, index.read_ms.clone());
            self.by_limit.clear();
        }
        if let Some((_, known)) = self.by_limit.iter().find(|(known, _)| *known == limit) {
            return known.clone();
        }
        let made: Sample = sample(index, limit).into();
        self.by_limit.truncate(KEPT - 1);
        self.by_limit.insert(0, (limit, made.clone()));
        made
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sidecar::index::Stored;

    #[test]
    fn a_sample_serves_again_only_until_a_response_comes_goes_or_is_read() {
        let stored = || Stored {
            submitted_ms: 1,
            expires_ms: 2,
            bytes: 3,
            disk: 4096,
            writer: Writer::default(),
        };
        let (mut index, mut last) = (Index::new(9), LastSamples::default());
        let changes: [&dyn Fn(&mut Index); 3] = [
            &|index| assert!(index.insert(1, stored())),
            &|index| assert_eq!(index.read_ms.insert(1, 5), None),
            &|index| assert!(index.remove(1).is_some()),
        ];
        for change in changes {
            change(&mut index);

            let made = last.get_or_make(&index, 9);

            assert_eq!(*made, sample(&index, 9));
            assert!(Arc::ptr_eq(&made, &last.get_or_make(&index, 9)));
        }
    }
}
