//! Makes text from outside fit for status, logs and a terminal.

use super::clip;

const MAX_QUOTE: usize = 200;

/// Text from outside as one short line, with nothing that a terminal would act on.
pub fn clean(text: &str) -> String {
    let is_gap = |c: char| c.is_whitespace() || is_unprintable(c);
    clip(
        &text
            .split(is_gap)
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" "),
        MAX_QUOTE,
    )
}

/// Whether it could move the cursor, or hide or reorder the text around it.
fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with an escape such as `\u{1b}` for each unprintable character.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_is_one_short_harmless_line() {
        assert_eq!(clean("a\r\n\u{1b}[2J\u{202e}b"), "a [2J b");
        assert_eq!(clean(&"é".repeat(500)).len(), MAX_QUOTE + 3);
    }

    #[test]
    fn only_what_a_terminal_acts_on_is_escaped() {
        assert_eq!(
            printable("a\n\u{1b}[2J\u{9b}\u{202e}"),
            r"a\n\u{1b}[2J\u{9b}\u{202e}"
        );
        assert_eq!(printable("l'été \"ตั้ง\""), "l'été \"ตั้ง\"");
    }
}
