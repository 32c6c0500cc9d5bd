//! The verdict on a round of faults.

use std::fmt;

/// What happened, and which promises were broken.
#[derive(Debug, Default)]
pub struct Report {
    /// Faults injected.
    pub faults: usize,
    /// Terms in which something was deleted.
    pub terms: usize,
    /// Runs that ended.
    pub runs: usize,
    /// Those of them that ended as `Interrupted`.
    pub interrupted: usize,
    /// Guard runs that were under way at the same time as a regular run of their policy.
    pub guard_runs: usize,
    /// Responses deleted.
    pub deleted: usize,
    /// Those of them that the guard's rule took.
    pub evicted: usize,
    /// Deletes that a pause caught between the leader's check and the wire, and that came late.
    pub caught_by_a_pause: usize,
    /// One line for each broken promise.
    pub violations: Vec<String>,
    /// All that the operators printed.
    pub logs: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} faults, {} terms, {} runs ({} interrupted), {} responses deleted",
            self.faults, self.terms, self.runs, self.interrupted, self.deleted
        )?;
        let (runs, evicted) = (self.guard_runs, self.evicted);
        writeln!(
            f,
            "{runs} guard runs beside a regular one, {evicted} responses evicted"
        )?;
        let late = self.caught_by_a_pause;
        writeln!(f, "{late} late deletes were on their way during a pause")?;
        writeln!(f, "{} violations", self.violations.len())?;
        self.violations
            .iter()
            .try_for_each(|violation| writeln!(f, "  {violation}"))
    }
}
