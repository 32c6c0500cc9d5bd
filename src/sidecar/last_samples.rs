//! The last samples. Making one visits every response, which would be nearly all that an idle
//! sidecar does.

use std::{collections::BTreeSet, sync::Arc};

use super::{index::Index, sample::sample};
use crate::protocol::{Item, Writer};

/// One for the guard's looks, and one for its checks.
const KEPT: usize = 2;

type Sample = Arc<[Item<Arc<Writer>>]>;

/// The limit, and the ids that had to be named.
type Asked = (usize, BTreeSet<u64>);

#[derive(Default)]
pub struct LastSamples {
    /// The index's changes when they were made.
    changes: u64,
    kept: Vec<(Asked, Sample)>,
}

impl LastSamples {
    pub fn get_or_make(&mut self, index: &Index, limit: usize, ids: BTreeSet<u64>) -> Sample {
        if self.changes != index.changes {
            self.changes = index.changes;
            self.kept.clear();
        }
        let asked = (limit, ids);
        if let Some((_, known)) = self.kept.iter().find(|(known, _)| *known == asked) {
            return known.clone();
        }
        let made: Sample = sample(index, limit, &asked.1).into();
        self.kept.truncate(KEPT - 1);
        self.kept.insert(0, (asked, made.clone()));
        made
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sidecar::index::Stored;

    #[test]
    fn a_sample_serves_again_only_until_a_response_comes_goes_or_changes() {
        let stored = || Stored {
            submitted_ms: 1,
            expires_ms: 2,
            bytes: 3,
            disk: 4096,
            writer: Writer::default(),
        };
        let (mut index, mut last) = (Index::new(9), LastSamples::default());
        let changes: [&dyn Fn(&mut Index); 4] = [
            &|index| assert!(index.insert(1, stored())),
            &|index| index.note_page(1, 5),
            &|index| index.set_watched(1, false),
            &|index| assert!(index.remove(1).is_some()),
        ];
        for change in changes {
            change(&mut index);

            let made = last.get_or_make(&index, 9, [].into());

            assert_eq!(*made, sample(&index, 9, &[].into()));
            assert!(Arc::ptr_eq(&made, &last.get_or_make(&index, 9, [].into())));
            assert!(!Arc::ptr_eq(
                &made,
                &last.get_or_make(&index, 9, [1].into())
            ));
        }
    }
}
