//! Diagnostics for the operator, each with its source location.

use std::fmt::{self, Display, Formatter};
use std::path::Path;
use std::rc::Rc;

use sprat_text::Printable;

/// A line of an input file.
#[derive(Clone)]
pub struct SourceLocation {
    pub file: Rc<Path>,
    pub line: usize,
}

/// A warning or error about the input.
pub struct Diagnostic {
    pub location: SourceLocation,
    pub text: String,
}

/// The diagnostics collected during a conversion.
#[derive(Default)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub fn add(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    /// Runs `operation` and returns its value. If it fails, records the error and returns `None`.
    pub fn try_or_report<T>(&mut self, operation: impl FnOnce(&mut Self) -> Result<T, Diagnostic>) -> Option<T> {
        operation(self).map_err(|diagnostic| self.add(diagnostic)).ok()
    }

    /// Formats the diagnostics, sorted by file and line.
    pub fn into_lines(mut self) -> Vec<String> {
        self.0.sort_by(|a, b| (&a.location.file, a.location.line).cmp(&(&b.location.file, b.location.line)));
        self.0
            .iter()
            .map(|diagnostic| Printable(format_args!("{}: {}", diagnostic.location, diagnostic.text)).to_string())
            .collect()
    }
}

impl SourceLocation {
    pub fn diagnose(&self, text: impl Display) -> Diagnostic {
        Diagnostic { location: self.clone(), text: text.to_string() }
    }
}

impl Display for SourceLocation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}
