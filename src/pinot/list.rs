//! Reads a broker's list as it streams in, in constant memory.
//!
//! A list can be gigabytes, and one entry (with a trace) megabytes. So this only finds where each
//! field of an entry ends, and hands the few that matter to serde_json.

mod punctuation;

use std::{borrow::Cow, mem};

use serde::Deserialize;

use super::{Entry, ResponseId};
use crate::protocol::BrokerId;
use punctuation::{BLOCK, Punctuation};

/// An entry is passed over as it comes, so this only ends one that never would.
const MAX_ENTRY: usize = 64 << 20;
/// A field that is longer is unreadable.
const MAX_FIELD: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ListError {
    #[error("the reply is HTML, not Pinot's JSON")]
    Html,
    #[error("the reply is not Pinot's JSON list of responses")]
    NotPinot,
    #[error("the list has an entry larger than 64 MiB")]
    EndlessEntry,
    #[error("the list was cut off")]
    CutOff,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    AfterBracket,
    AfterComma,
    InEntry,
    AfterEntry,
    End,
}

/// The entries and the result do not depend on how the bytes are split.
#[derive(Debug, Default)]
pub struct ListParser {
    place: Place,
    depth: usize,
    punctuation: Punctuation,
    /// The start of a field that began in an earlier chunk.
    carried: Vec<u8>,
    entry_length: usize,
    entry: Entry,
    /// A bit for each field of `entry` that has been read.
    read: u8,
    any_entry: bool,
    any_id: bool,
}

impl ListParser {
    pub fn feed(
        &mut self,
        mut chunk: &[u8],
        each: &mut impl FnMut(Entry),
    ) -> Result<(), ListError> {
        while let Some((&byte, rest)) = chunk.split_first() {
            if self.place == Place::InEntry {
                chunk = &chunk[self.scan_entry(chunk)?..];
                if self.place == Place::AfterEntry {
                    self.any_entry = true;
                    self.any_id |= self.read & 1 != 0;
                    each(mem::take(&mut self.entry));
                }
                continue;
            }
            chunk = rest;
            self.place = match (self.place, byte) {
                (place, byte) if byte.is_ascii_whitespace() => place,
                (Place::Start, b'[') => Place::AfterBracket,
                (Place::Start, b'<') => return Err(ListError::Html),
                (Place::AfterBracket | Place::AfterComma, b'{') => {
                    (self.depth, self.entry_length, self.read) = (1, 0, 0);
                    Place::InEntry
                }
                (Place::AfterEntry, b',') => Place::AfterComma,
                (Place::AfterBracket | Place::AfterEntry, b']') => Place::End,
                _ => return Err(ListError::NotPinot),
            };
        }
        Ok(())
    }

    /// Succeeds only if the list was whole.
    pub fn finish(self) -> Result<(), ListError> {
        match self.place {
            Place::End if self.any_id || !self.any_entry => Ok(()),
            Place::End | Place::Start => Err(ListError::NotPinot),
            _ => Err(ListError::CutOff),
        }
    }

    /// Goes to the end of the entry or of the chunk, and returns how far that was.
    fn scan_entry(&mut self, chunk: &[u8]) -> Result<usize, ListError> {
        let mut field_start = 0;
        for (index, block) in chunk.chunks(BLOCK).enumerate() {
            for at in self.punctuation.find(block).map(|at| index * BLOCK + at) {
                match (chunk[at], self.depth) {
                    (b'{' | b'[', _) => self.depth += 1,
                    (b',', 1) => {
                        self.end_field(&chunk[field_start..at]);
                        field_start = at + 1;
                    }
                    (b'}', 1) => {
                        self.end_field(&chunk[field_start..at]);
                        (self.place, self.punctuation) =
                            (Place::AfterEntry, Punctuation::default());
                        return self.advance(at + 1);
                    }
                    (b']', 1) => return Err(ListError::NotPinot),
                    (b'}' | b']', _) => self.depth -= 1,
                    _ => {}
                }
            }
        }
        self.carry(&chunk[field_start..]);
        self.advance(chunk.len())
    }

    fn advance(&mut self, length: usize) -> Result<usize, ListError> {
        self.entry_length += length;
        match self.entry_length > MAX_ENTRY {
            true => Err(ListError::EndlessEntry),
            false => Ok(length),
        }
    }

    fn carry(&mut self, bytes: &[u8]) {
        let room = MAX_FIELD - self.carried.len();
        self.carried
            .extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn end_field(&mut self, tail: &[u8]) {
        if self.carried.is_empty() {
            return self.read_field(&tail[..tail.len().min(MAX_FIELD)]);
        }
        self.carry(tail);
        let field = mem::take(&mut self.carried);
        self.read_field(&field);
    }

    fn read_field(&mut self, field: &[u8]) {
        let whole = field.len() < MAX_FIELD;
        let field = field.trim_ascii_start();
        let (entry, read) = (&mut self.entry, &mut self.read);
        // The field's value if it has this key; empty, and so unreadable, if it cannot be trusted.
        let mut value = |bit: u8, key: &[u8]| {
            let value = field
                .strip_prefix(key)?
                .trim_ascii_start()
                .strip_prefix(b":");
            let first = mem::replace(read, *read | bit) & bit == 0;
            Some(value.filter(|_| whole && first).unwrap_or_default())
        };
        if let Some(json) = value(1, b"\"requestId\"") {
            entry.id = decode::<Text>(json).and_then(|text| ResponseId::parse(&text.0));
        } else if let Some(json) = value(2, b"\"submissionTimeMs\"") {
            entry.submitted_ms = decode(json);
        } else if let Some(json) = value(4, b"\"expirationTimeMs\"") {
            entry.expires_ms = decode(json);
        } else if let Some(json) = value(8, b"\"bytesWritten\"") {
            entry.bytes = decode(json);
        } else if let Some(json) = value(16, b"\"brokerHost\"") {
            entry.broker_host = decode(json);
        } else if let Some(json) = value(32, b"\"tablesQueried\"") {
            entry.tables = decode::<Option<_>>(json).map(Option::unwrap_or_default);
        } else if let Some(json) = value(64, b"\"brokerId\"") {
            entry.broker = decode::<Text>(json).map(|text| BrokerId::of(&text.0));
        } else if let Some(json) = value(128, b"\"brokerPort\"") {
            entry.broker_port = decode(json);
        }
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn decode<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<T> {
    serde_json::from_slice(json).ok()
}

#[cfg(test)]
mod tests;
