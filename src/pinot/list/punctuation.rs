//! Finds the commas, braces and brackets of JSON that are not inside a string.
//!
//! Nearly all of a list is fields that nobody reads, so this takes 64 bytes at a time. Each mask
//! has one bit for each byte, and the lowest is for the first.

use wide::u8x16;

pub const BLOCK: usize = 64;

/// How the bytes so far have ended.
#[derive(Debug, Default)]
pub struct Punctuation {
    in_string: bool,
    /// Whether the last byte is a backslash that escapes the next.
    escapes: bool,
}

impl Punctuation {
    /// The offsets of the punctuation in the next bytes, of which there are 1 to [`BLOCK`].
    pub fn find(&mut self, bytes: &[u8]) -> impl Iterator<Item = usize> + use<> {
        let mut block = [0; BLOCK];
        block[..bytes.len()].copy_from_slice(bytes);
        let (mut quotes, mut backslashes, mut marks) = (0, 0, 0);
        for (index, lanes) in block.as_chunks().0.iter().enumerate() {
            let lanes = u8x16::from_array(*lanes);
            let mask = |found: u8x16| u64::from(found.to_bitmask()) << (16 * index);
            // A bracket differs from its brace in this one bit.
            let as_braces = lanes | const { u8x16::from_array([0x20; 16]) };
            quotes |= mask(equal::<b'"'>(lanes));
            backslashes |= mask(equal::<b'\\'>(lanes));
            marks |=
                mask(equal::<b','>(lanes) | equal::<b'{'>(as_braces) | equal::<b'}'>(as_braces));
        }
        let quotes = quotes & !self.escaped(backslashes, bytes.len());
        offsets(marks & !self.strings(quotes))
    }

    /// The bytes that follow a backslash which is not itself escaped.
    fn escaped(&mut self, backslashes: u64, length: usize) -> u64 {
        let mut escaped = u128::from(self.escapes);
        for at in offsets(backslashes) {
            escaped |= (!escaped & 1 << at) << 1;
        }
        self.escapes = escaped >> length != 0;
        escaped as u64
    }

    /// A byte is in a string if an odd number of quotes has come by then.
    fn strings(&mut self, quotes: u64) -> u64 {
        let mut odd = quotes ^ u64::from(self.in_string);
        for shift in [1, 2, 4, 8, 16, 32] {
            odd ^= odd << shift;
        }
        self.in_string = odd >> 63 == 1;
        odd
    }
}

fn equal<const BYTE: u8>(lanes: u8x16) -> u8x16 {
    lanes.simd_eq(const { u8x16::from_array([BYTE; 16]) })
}

fn offsets(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let at = (mask != 0).then_some(mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn byte_by_byte(bytes: &[u8]) -> Vec<usize> {
        let (mut in_string, mut is_escaped, mut found) = (false, false, Vec::new());
        for (at, byte) in bytes.iter().enumerate() {
            in_string ^= *byte == b'"' && !is_escaped;
            is_escaped = *byte == b'\\' && !is_escaped;
            found.extend((!in_string && b",{}[]".contains(byte)).then_some(at));
        }
        found
    }

    #[test]
    fn blocks_of_any_length_give_what_single_bytes_give() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let byte = |_| match rng.bool() {
                true => *rng.choice(br#"\\\"",{}[]"#).unwrap(),
                false => rng.u8(..),
            };
            let bytes = Vec::from_iter((0..400).map(byte));
            let length = [BLOCK, rng.usize(1..BLOCK)][seed as usize % 2];

            let (mut punctuation, mut found) = (Punctuation::default(), Vec::new());
            for (index, block) in bytes.chunks(length).enumerate() {
                found.extend(punctuation.find(block).map(|at| index * length + at));
            }

            assert_eq!(found, byte_by_byte(&bytes), "seed {seed}");
        }
    }
}
