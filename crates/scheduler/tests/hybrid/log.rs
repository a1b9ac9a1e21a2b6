//! Keeps each test's log lines, by thread.

use std::cell::RefCell;
use std::io;
use std::sync::Once;

use tracing::Level;

thread_local!(static TEXT: RefCell<String> = RefCell::default());

struct Writer;

pub fn capture() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| tracing_subscriber::fmt().with_max_level(Level::INFO).with_writer(|| Writer).init());
    TEXT.take();
}

/// Asserts that exactly one line containing each element of `parts` was logged since the last call.
#[track_caller]
pub fn expect(parts: &[&str]) {
    let text = TEXT.take();
    let fits = text.lines().count() == parts.len() && text.lines().zip(parts).all(|(line, part)| line.contains(part));
    assert!(fits, "expected {parts:?}, got:\n{text}");
}

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        TEXT.with_borrow_mut(|text| text.push_str(&String::from_utf8_lossy(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
