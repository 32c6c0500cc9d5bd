//! Proof of leadership.

use std::time::Instant;

use tokio::sync::watch;

use super::Claim;

/// Tells when this process leads.
#[derive(Debug, Clone)]
pub struct Leadership(watch::Receiver<Option<Claim>>);

/// One spell as leader. Only [`Leadership`] makes one.
#[derive(Debug, Clone)]
pub struct Term {
    number: i32,
    leadership: Leadership,
}

impl Leadership {
    pub(super) fn new(claims: watch::Receiver<Option<Claim>>) -> Self {
        Self(claims)
    }

    /// Reads the clock, so it is right even if the election has not run since a pause.
    fn claim(&self) -> Option<Claim> {
        self.0
            .borrow()
            .filter(|claim| Instant::now() < claim.deadline)
    }

    pub fn is_leading(&self) -> bool {
        self.claim().is_some()
    }

    /// Waits until this process leads.
    pub async fn acquired(&mut self) -> Term {
        loop {
            if let Some(claim) = self.claim() {
                return Term {
                    number: claim.term,
                    leadership: self.clone(),
                };
            }
            self.changed().await;
        }
    }

    async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl Term {
    pub fn number(&self) -> i32 {
        self.number
    }

    fn deadline(&self) -> Option<Instant> {
        self.leadership
            .claim()
            .filter(|claim| claim.term == self.number)
            .map(|claim| claim.deadline)
    }

    pub fn is_held(&self) -> bool {
        self.deadline().is_some()
    }

    pub async fn ended(&self) {
        let mut leadership = self.leadership.clone();
        while let Some(deadline) = self.deadline() {
            tokio::select! {
                () = tokio::time::sleep_until(deadline.into()) => {}
                () = leadership.changed() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_term_ends_at_its_deadline_or_with_the_next_term() {
        let claim = |term, seconds| {
            Some(Claim {
                term,
                deadline: Instant::now() + Duration::from_secs(seconds),
            })
        };
        let (publish, claims) = watch::channel(claim(1, 3600));
        let term = Leadership::new(claims).acquired().await;
        assert!(term.is_held());

        for ended in [claim(1, 0), claim(2, 3600), None] {
            publish.send_replace(ended);
            assert!(!term.is_held(), "{ended:?}");
        }
    }
}
