//! Makes text from outside fit for status, logs and a terminal.

use super::clip;

const MAX_QUOTE: usize = 200;

/// Text from outside as one short line, with nothing that a terminal would act on.
pub fn clean(text: &str) -> String {
    let is_gap = |c: char| {
        c.is_whitespace()
            || c.is_control()
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    clip(
        &text
            .split(is_gap)
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" "),
        MAX_QUOTE,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_is_one_short_harmless_line() {
        assert_eq!(clean("a\r\n\u{1b}[2J\u{202e}b"), "a [2J b");
        assert_eq!(clean(&"é".repeat(500)).len(), MAX_QUOTE + 3);
    }
}
