//! Escapes untrusted text for a terminal.

use std::fmt::{self, Display, Formatter, Write};

/// Displays a value with control characters, line separators and bidirectional overrides escaped, so that it cannot
/// move the cursor, start a line or reorder the surrounding text.
pub struct Printable<T>(pub T);

impl<T: Display> Display for Printable<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for c in self.0.to_string().chars() {
            match c {
                '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                    c.escape_unicode().fmt(f)?
                }
                _ if c.is_control() => c.escape_default().fmt(f)?,
                _ => f.write_char(c)?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_control_and_bidirectional_characters_are_escaped() {
        let displayed = Printable("Zürich \"a\\b\"\n\x1b[2J\u{9b}\u{202e}").to_string();
        assert_eq!(displayed, r#"Zürich "a\b"\n\u{1b}[2J\u{9b}\u{202e}"#);
    }
}
