//! The samples that are still being sent. Each is held in memory until its caller has read it, so
//! there are only a few, and it is the slow caller that loses its place and never the new one.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

const MAX_SAMPLES: usize = 4;
const PATIENCE: Duration = Duration::from_secs(30);

struct Sample {
    sent: CancellationToken,
    hang_up: CancellationToken,
}

#[derive(Default)]
pub struct Unsent(Mutex<VecDeque<Sample>>);

impl Unsent {
    /// Gives a sample a place until the guard is dropped. If its caller takes too long, or is the
    /// oldest when a place is needed, `hang_up` is cancelled.
    pub fn admit(&self, hang_up: CancellationToken) -> DropGuard {
        let mut samples = self.0.lock();
        samples.retain(|sample| !sample.sent.is_cancelled());
        if samples.len() >= MAX_SAMPLES
            && let Some(oldest) = samples.pop_front()
        {
            oldest.hang_up.cancel();
        }
        let sent = CancellationToken::new();
        samples.push_back(Sample {
            sent: sent.clone(),
            hang_up: hang_up.clone(),
        });
        let place = sent.clone().drop_guard();
        tokio::spawn(async move {
            if timeout(PATIENCE, sent.cancelled()).await.is_err() {
                hang_up.cancel();
            }
        });
        place
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_new_caller_cuts_off_the_oldest_that_has_not_read_its_sample() {
        let unsent = Unsent::default();
        let callers: [_; 6] = std::array::from_fn(|_| CancellationToken::new());
        drop(unsent.admit(callers[0].clone()));

        let _places = Vec::from_iter(callers[1..].iter().map(|it| unsent.admit(it.clone())));

        let cut_off = callers.each_ref().map(CancellationToken::is_cancelled);
        assert_eq!(cut_off, [false, true, false, false, false, false]);
    }
}
