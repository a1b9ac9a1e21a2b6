//! The syntax of strongswan.conf(5), which swanctl.conf shares. Errors never quote the text, which may be a secret.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use sprat_config::FileCopy;
use sprat_text::toml_reader::is_lookalike;
use zeroize::Zeroizing;

use super::diagnostics::{Diagnostics, SourceLocation};
use super::file_access::{FileAccess, MAX_FILES};

/// The limit on the total size of all files.
pub const MAX_BYTES: usize = 16 << 20;
pub const MAX_NESTING: usize = 16;
const MAX_INCLUDE_DEPTH: usize = 8;
const MAX_ENTRIES: usize = 500_000;
/// strongSwan cannot look up a longer name.
const MAX_NAME_BYTES: usize = 127;
/// The index of the root section.
pub const ROOT: usize = 0;

/// A section before its references are resolved. Sections with the same name are already merged.
pub struct RawSection {
    pub name: String,
    pub location: SourceLocation,
    pub references: Vec<String>,
    /// A later assignment overrides an earlier one with the same key.
    pub assignments: Vec<Assignment>,
    /// The indexes of its subsections in the list of all sections.
    pub sections: Vec<usize>,
    pub by_name: HashMap<String, usize>,
}

pub struct Assignment {
    /// In lower case.
    pub key: String,
    /// `None` clears an earlier or inherited value.
    pub value: Option<Rc<Zeroizing<String>>>,
    pub location: SourceLocation,
}

struct Parser<'a> {
    sections: Vec<RawSection>,
    file_access: FileAccess,
    diagnostics: &'a mut Diagnostics,
    byte_count: usize,
    file_count: usize,
    entry_count: usize,
    include_depth: usize,
}

struct Cursor<'a> {
    rest: &'a str,
    location: SourceLocation,
}

/// Parses `text` and the files that it includes. Returns all sections, with the root at index [`ROOT`].
pub fn parse(
    text: &str,
    path: &Path,
    file_access: FileAccess,
    diagnostics: &mut Diagnostics,
) -> Result<Vec<RawSection>> {
    let root = RawSection::new("", SourceLocation { file: path.into(), line: 1 });
    let mut parser = Parser {
        sections: vec![root],
        file_access,
        diagnostics,
        byte_count: 0,
        file_count: 0,
        entry_count: 0,
        include_depth: 0,
    };
    parser.parse_file(text, path, ROOT, 0)?;
    Ok(parser.sections)
}

impl RawSection {
    fn new(name: &str, location: SourceLocation) -> Self {
        let (references, assignments, sections, by_name) = Default::default();
        Self { name: name.into(), location, references, assignments, sections, by_name }
    }
}

impl Parser<'_> {
    fn parse_file(&mut self, text: &str, path: &Path, section: usize, depth: usize) -> Result<()> {
        let mut cursor = Cursor {
            rest: text.trim_start_matches('\u{feff}'),
            location: SourceLocation { file: path.into(), line: 1 },
        };
        self.byte_count += text.len();
        cursor.require(
            self.byte_count <= MAX_BYTES,
            &format!("the files are over the limit of {} MiB", MAX_BYTES >> 20),
        )?;
        cursor
            .require(text.contains('\n') || !text.contains('\r'), "lines end in CR alone; save it with LF or CRLF")?;
        self.parse_statements(&mut cursor, section, depth)?;
        cursor.require(
            cursor.rest.is_empty(),
            "this '}' closes no section; remove it, or put a value that holds one in quotes",
        )
    }

    /// Parses statements up to the end of the file or a closing brace, which it does not consume.
    fn parse_statements(&mut self, cursor: &mut Cursor<'_>, section: usize, depth: usize) -> Result<()> {
        const EXPECTED: &str = "expected `key = value`, `name {` or `include FILE`; comments start with '#', and a name \
                                holds no space, dot or quote";
        loop {
            cursor.skip_blank();
            if cursor.rest.is_empty() || cursor.rest.starts_with('}') {
                return Ok(());
            }
            self.entry_count += 1;
            cursor.require(
                self.entry_count <= MAX_ENTRIES,
                &format!("there are over {MAX_ENTRIES} sections and settings"),
            )?;
            let (location, name) = (cursor.location.clone(), cursor.take_while(is_name_char));
            cursor.require(!name.is_empty(), EXPECTED)?;
            cursor.require(name.len() <= MAX_NAME_BYTES, &format!("a name holds at most {MAX_NAME_BYTES} bytes"))?;
            let has_space = !cursor.take_while(is_inline_space).is_empty();
            if name.eq_ignore_ascii_case("include") && has_space && !cursor.rest.starts_with('=') {
                let pattern = cursor.parse_pattern()?;
                self.include(&pattern, &location, section, depth)?;
                continue;
            }
            cursor.skip_blank();
            if cursor.consume('=') {
                let (key, value) = (name.to_lowercase(), cursor.parse_value()?.map(Rc::new));
                self.sections[section].assignments.push(Assignment { key, value, location });
                continue;
            }
            let references = if cursor.consume(':') { cursor.parse_references()? } else { Vec::new() };
            ensure!(cursor.consume('{'), "{location}: {EXPECTED}");
            cursor.require(depth < MAX_NESTING, &format!("sections nest deeper than the limit of {MAX_NESTING}"))?;
            let inner = self.open_section(section, name, &location);
            self.entry_count += references.len();
            self.sections[inner].references.extend(references);
            self.parse_statements(cursor, inner, depth + 1)?;
            ensure!(cursor.consume('}'), "{location}: this section is never closed; add its '}}'");
        }
    }

    fn open_section(&mut self, parent: usize, name: &str, location: &SourceLocation) -> usize {
        let new = self.sections.len();
        let index = *self.sections[parent].by_name.entry(name.into()).or_insert(new);
        if index == new {
            self.sections[parent].sections.push(new);
            self.sections.push(RawSection::new(name, location.clone()));
        }
        index
    }

    fn include(&mut self, pattern: &str, location: &SourceLocation, section: usize, depth: usize) -> Result<()> {
        let error_context = || format!("{location}: cannot include {pattern:.200}");
        let paths = self
            .file_access
            .find(location.file.parent().unwrap_or(Path::new("")), pattern)
            .with_context(error_context)?;
        if paths.is_empty() {
            self.diagnostics.add(location.diagnose(format_args!("include {pattern:.200}: no file matches")));
        }
        self.file_count += paths.len();
        ensure!(self.file_count <= MAX_FILES, "{}: the limit is {MAX_FILES} files", error_context());
        self.include_depth += 1;
        for path in paths {
            ensure!(
                self.include_depth <= MAX_INCLUDE_DEPTH,
                "{}: includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}; does a file include itself?",
                error_context()
            );
            let file = FileCopy::read(&path, MAX_BYTES as u64).with_context(error_context)?;
            self.parse_file(file.text(&path).with_context(error_context)?, &path, section, depth)?;
        }
        self.include_depth -= 1;
        Ok(())
    }
}

impl<'a> Cursor<'a> {
    fn require(&self, condition: bool, message: &str) -> Result<()> {
        ensure!(condition, "{}: {message}", self.location);
        Ok(())
    }

    fn take_while(&mut self, filter: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !filter(c)).unwrap_or(self.rest.len()));
        self.location.line += taken.matches('\n').count();
        taken
    }

    fn next(&mut self) -> Option<char> {
        let first = self.rest.chars().next()?;
        self.consume(first).then_some(first)
    }

    fn consume(&mut self, expected: char) -> bool {
        let Some(rest) = self.rest.strip_prefix(expected) else { return false };
        (self.rest, self.location.line) = (rest, self.location.line + usize::from(expected == '\n'));
        true
    }

    fn skip_blank(&mut self) {
        self.take_while(char::is_whitespace);
        while self.consume('#') {
            self.take_while(|c| c != '\n');
            self.take_while(char::is_whitespace);
        }
    }

    fn parse_references(&mut self) -> Result<Vec<String>> {
        let mut references = Vec::new();
        loop {
            self.skip_blank();
            let path = self.take_while(|c| c == '.' || is_name_char(c));
            let is_path = !path.split('.').any(str::is_empty) && path.split('.').count() <= MAX_NESTING;
            self.require(is_path, "after ':' comes the name of a section to inherit from, such as `defaults.site`")?;
            references.push(path.into());
            self.skip_blank();
            if !self.consume(',') {
                return Ok(references);
            }
        }
    }

    /// Parses words and quoted strings up to the end of the line, a comment or a closing brace, and joins them with
    /// single spaces.
    fn parse_value(&mut self) -> Result<Option<Zeroizing<String>>> {
        let mut value: Option<Zeroizing<String>> = None;
        loop {
            self.take_while(|c| " \t\r".contains(c));
            if self.rest.is_empty() || self.rest.starts_with(['#', '}', '\n']) {
                return Ok(value);
            }
            if let Some(text) = &mut value {
                text.push(' ');
            }
            let text = value.get_or_insert_default();
            if self.consume('"') {
                self.parse_quoted(text)?;
                continue;
            }
            let word = self.take_while(|c| !"#}\"\r\n\t ".contains(c));
            // strongSwan would accept the character as part of the value, which is almost certainly unintended.
            if let Some(found) = word.chars().find(|&c| is_lookalike(c)) {
                let cause = format!("U+{:04X} only looks like a plain space or quote", u32::from(found));
                return Err(anyhow!("{}: {cause}; retype the line, or put the value in double quotes", self.location));
            }
            text.push_str(word);
        }
    }

    fn parse_quoted(&mut self, text: &mut String) -> Result<()> {
        let start = self.location.clone();
        let unclosed = || anyhow!("{start}: this string is never closed; add its '\"'");
        loop {
            match self.next().ok_or_else(unclosed)? {
                '"' => return Ok(()),
                '\r' => {}
                '\\' => match self.next().ok_or_else(unclosed)? {
                    'n' => text.push('\n'),
                    'r' => text.push('\r'),
                    't' => text.push('\t'),
                    '\n' => {}
                    '\r' if self.consume('\n') => {}
                    other => text.push(other),
                },
                other => text.push(other),
            }
        }
    }

    fn parse_pattern(&mut self) -> Result<String> {
        let mut pattern = String::new();
        loop {
            pattern.push_str(self.take_while(|c| !"\"\\#}\r\n\t ".contains(c)));
            if self.consume('\\') {
                let escapes = self.rest.starts_with(['"', '#', '}', ' ']);
                pattern.extend(if escapes { self.next() } else { Some('\\') });
                continue;
            }
            if self.consume('"') {
                self.parse_quoted(&mut pattern)?;
            }
            return Ok(pattern);
        }
    }
}

fn is_name_char(c: char) -> bool {
    !c.is_whitespace() && !"#{}:.,=\"".contains(c)
}

fn is_inline_space(c: char) -> bool {
    c.is_whitespace() && c != '\n' && c != '\r'
}
