//! Figures beside their targets.

/// Prints each figure as it is measured, and counts the targets that are missed.
#[derive(Default)]
pub struct Report {
    pub misses: usize,
}

impl Report {
    /// A figure with no target of its own.
    pub fn note(&self, what: &str, value: f64, unit: &str) {
        println!("{}", line(what, value, unit).trim_end());
    }

    pub fn at_most(&mut self, what: &str, value: f64, unit: &str, target: f64) {
        self.judge(&line(what, value, unit), value <= target, "<=", target);
    }

    pub fn at_least(&mut self, what: &str, value: f64, unit: &str, target: f64) {
        self.judge(&line(what, value, unit), value >= target, ">=", target);
    }

    fn judge(&mut self, line: &str, met: bool, relation: &str, target: f64) {
        self.misses += usize::from(!met);
        let verdict = if met { "met" } else { "MISSED" };
        println!("{line} {relation} {target:<6} {verdict}");
    }
}

fn line(what: &str, value: f64, unit: &str) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("  {what:<58} {value:>9.decimals$} {unit:<8}")
}

/// The value that `share` of `values` do not exceed.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let rank = (values.len() as f64 * share).ceil() as usize;
    *values.get(rank.max(1) - 1).expect("at least one sample")
}
