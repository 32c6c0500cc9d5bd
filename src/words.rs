//! Numbers and lists in a sentence.

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first three, and how many more there are.
pub fn few(items: impl Iterator<Item = String>, separator: &str) -> String {
    let mut items: Vec<_> = items.collect();
    if items.len() > 3 {
        let more = items.split_off(3).len();
        items.push(format!("and {more} more"));
    }
    items.join(separator)
}
