//! The id of a response.

use std::{
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

/// An id names a directory, so a real one is no longer than this.
const MAX_LENGTH: usize = 255;

/// One plain, non-empty path segment. Anything else could address more than one response: to
/// Pinot an empty id means "all that has expired".
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResponseId(Repr);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Repr {
    /// All of Pinot's own ids, held without an allocation.
    Number(u64),
    Text(Box<str>),
}

impl ResponseId {
    /// Pinot's own ids begin with a number below 2^31, followed by nine digits.
    pub const UNUSED: Self = Self(Repr::Number(9_000_000_000_000_000_000));

    pub fn parse(text: &str) -> Option<Self> {
        let plain = text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-');
        if !plain || !(1..=MAX_LENGTH).contains(&text.len()) {
            return None;
        }
        Some(Self(match text.parse() {
            Ok(number) if !text.starts_with('0') => Repr::Number(number),
            _ => Repr::Text(text.into()),
        }))
    }

    /// A hash that identifies one response. A restarted broker may reuse an id, but not with the
    /// same time.
    pub fn key(&self, submitted_ms: i64) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((self, submitted_ms))
    }

    /// `None` for an id that is not a plain number, as all of Pinot's own are.
    pub fn number(&self) -> Option<u64> {
        match self.0 {
            Repr::Number(number) => Some(number),
            Repr::Text(_) => None,
        }
    }

    /// The bytes that it holds on the heap.
    pub fn heap_size(&self) -> usize {
        match &self.0 {
            Repr::Number(_) => 0,
            Repr::Text(text) => text.len(),
        }
    }
}

impl fmt::Display for ResponseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Number(number) => number.fmt(f),
            Repr::Text(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_sent_exactly_as_it_was_listed() {
        for text in [
            "9223372036854775807",
            "99999999999999999999",
            "007",
            "0",
            "-5",
            "a_B-c",
        ] {
            assert_eq!(ResponseId::parse(text).unwrap().to_string(), text);
        }
    }

    #[test]
    fn only_a_plain_path_segment_is_an_id() {
        for text in [
            "",
            ".",
            "..",
            "a/b",
            "1?expiredBefore=9",
            "+1",
            "1 ",
            "%2e",
            "é",
            &"1".repeat(256),
        ] {
            assert_eq!(ResponseId::parse(text), None, "{text}");
        }
    }
}
