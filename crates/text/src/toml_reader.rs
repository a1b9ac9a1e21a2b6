//! Reads a parsed TOML document. Every error has a source location, and none quotes a secret. Keys are
//! case-insensitive, and whitespace around a value is ignored.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::anyhow;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// An error in a TOML document.
#[derive(Debug)]
pub struct ConfigError {
    /// The byte offset in the document.
    pub offset: usize,
    /// The cause and the corrective action.
    pub message: String,
}

/// A table with no unknown or repeated key.
pub struct Section<'a> {
    fields: Vec<Field<'a>>,
    offset: usize,
    title: &'static str,
}

/// A key and its value.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    key: &'static str,
    value: &'a Spanned<DeValue<'a>>,
}

impl ConfigError {
    /// Converts a syntax error in `text`, and reports a look-alike character if its line has one.
    pub fn from_syntax_error(text: &str, error: &toml::de::Error) -> Self {
        let offset = error.span().map_or(0, |span| span.start);
        let line_start = text.bytes().take(offset).rposition(|byte| byte == b'\n').map_or(0, |end| end + 1);
        let message = match text[line_start..].chars().take_while(|c| *c != '\n').find(|&c| is_lookalike(c)) {
            Some(found) => {
                format!("U+{:04X} only looks like a plain space or quote; retype the line", u32::from(found))
            }
            None => error.message().into(),
        };
        Self { offset, message: format!("not valid TOML: {message}") }
    }
}

impl<'a> Section<'a> {
    /// Checks that `table` has only `keys`, each once. `offset` and `title` identify the table in errors.
    pub fn new(
        table: &'a DeTable<'a>,
        offset: usize,
        title: &'static str,
        keys: &[&'static str],
    ) -> Result<Self, ConfigError> {
        let mut section = Self { fields: Vec::new(), offset, title };
        for (name, value) in table {
            let (offset, name) = (name.span().start, name.get_ref().trim());
            let Some(key) = keys.iter().find(|key| key.eq_ignore_ascii_case(name)) else {
                return Err(ConfigError {
                    offset,
                    message: format!("unknown key {name:.64?} in {title}; {}", suggest_key(name, keys)),
                });
            };
            if section.get(key).is_some() {
                return Err(ConfigError {
                    offset,
                    message: format!("{key} is written in two letter cases; write it in lower case, once"),
                });
            }
            section.fields.push(Field { key, value });
        }
        Ok(section)
    }

    /// As [`new`](Self::new), but skips the keys that are not in `keys`.
    pub fn from_known_keys(table: &'a DeTable<'a>, keys: &[&'static str]) -> Self {
        let find_key = |name: &str| keys.iter().copied().find(|key| key.eq_ignore_ascii_case(name.trim()));
        let fields = table.iter().filter_map(|(name, value)| Some(Field { key: find_key(name.get_ref())?, value }));
        Self { fields: fields.collect(), offset: 0, title: "the table" }
    }

    /// Looks up `key`, which must be in lowercase.
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.fields.iter().find(|field| field.key == key).copied()
    }

    /// Looks up `key`, and fails if it is absent.
    pub fn get_required(&self, key: &str) -> Result<Field<'a>, ConfigError> {
        self.get(key).ok_or_else(|| self.make_error(format!("{} has no {key}; add it", self.title)))
    }

    /// Parses the string value of `key`, if it is present.
    pub fn parse_optional<T, E: Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ConfigError> {
        self.get(key).map(|field| field.parse(parse)).transpose()
    }

    /// Parses the list of `key`. The result is empty only if the key is absent.
    pub fn parse_list<T, E: Display>(
        &self,
        key: &str,
        max_len: usize,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, ConfigError> {
        self.get(key).map_or(Ok(Vec::new()), |field| field.parse_list(max_len, parse))
    }

    /// Returns the Boolean value of `key`, or false if it is absent.
    pub fn get_bool(&self, key: &str) -> Result<bool, ConfigError> {
        self.get(key).map_or(Ok(false), |field| field.get_bool())
    }

    /// Fails with `reason` if any of `keys` is present. Used for keys that would have no effect.
    pub fn forbid(&self, keys: &[&str], reason: &str) -> Result<(), ConfigError> {
        keys.iter().find_map(|key| self.get(key)).map_or(Ok(()), |field| Err(field.make_error(reason)))
    }

    /// Creates an error at the start of the table.
    pub fn make_error(&self, message: impl Into<String>) -> ConfigError {
        ConfigError { offset: self.offset, message: message.into() }
    }
}

impl<'a> Field<'a> {
    /// Creates an error at the value, with the key as a prefix.
    pub fn make_error(&self, message: impl Display) -> ConfigError {
        ConfigError { offset: self.value.span().start, message: format!("{}: {message}", self.key) }
    }

    /// Returns the string value without trimming it.
    pub fn get_untrimmed_text(&self) -> Result<&'a str, ConfigError> {
        self.value.get_ref().as_str().ok_or_else(|| self.make_type_error("text in double quotes"))
    }

    /// Parses the trimmed string value.
    pub fn parse<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, ConfigError> {
        parse(self.get_untrimmed_text()?.trim()).map_err(|error| self.make_error(error))
    }

    /// As [`parse`](Self::parse), for a value that TOML can also hold without quotes: a number or a date.
    pub fn parse_scalar<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, ConfigError> {
        let text = match self.value.get_ref() {
            DeValue::Integer(number) => number.to_string(),
            DeValue::Datetime(datetime) => datetime.to_string(),
            _ => return self.parse(parse),
        };
        parse(&text).map_err(|error| self.make_error(error))
    }

    /// Parses a list of 1 to `max_len` strings. A single string counts as a list of one.
    pub fn parse_list<T, E: Display>(
        &self,
        max_len: usize,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, ConfigError> {
        match self.list_items() {
            items if items.is_empty() => Err(self.make_error("the list is empty; add an entry")),
            items if items.len() > max_len => {
                Err(self.make_error(format!("{} entries are too many; keep to {max_len}", items.len())))
            }
            items => items.iter().map(|item| item.parse(&parse)).collect(),
        }
    }

    /// Returns the Boolean value.
    pub fn get_bool(&self) -> Result<bool, ConfigError> {
        self.value.get_ref().as_bool().ok_or_else(|| self.make_type_error("true or false, without quotes"))
    }

    /// Returns the integer value, which must be in `range`.
    pub fn get_integer(&self, range: RangeInclusive<usize>) -> Result<usize, ConfigError> {
        let digits =
            self.value.get_ref().as_integer().ok_or_else(|| self.make_type_error("a whole number, without quotes"))?;
        let number =
            usize::from_str_radix(digits.as_str(), digits.radix()).ok().filter(|number| range.contains(number));
        number.ok_or_else(|| self.make_error(format!("out of range; use {} to {}", range.start(), range.end())))
    }

    /// Returns the value as a table with the given `keys`.
    pub fn get_section(&self, title: &'static str, keys: &[&'static str]) -> Result<Section<'a>, ConfigError> {
        let table =
            self.value.get_ref().as_table().ok_or_else(|| self.make_type_error(&format!("it as a table, {title}")))?;
        Section::new(table, self.value.span().start, title, keys)
    }

    /// Returns the value as an array of tables with the given `keys`. A single table counts as an array of one.
    pub fn get_sections(&self, title: &'static str, keys: &[&'static str]) -> Result<Vec<Section<'a>>, ConfigError> {
        self.list_items().iter().map(|item| item.get_section(title, keys)).collect()
    }

    /// As [`get_sections`](Self::get_sections), but skips the items that are not tables and the keys that are not in
    /// `keys`.
    pub fn get_sections_with_known_keys(&self, keys: &[&'static str]) -> Vec<Section<'a>> {
        let tables = self.list_items().into_iter().filter_map(|item| item.value.get_ref().as_table());
        tables.map(|table| Section::from_known_keys(table, keys)).collect()
    }

    fn list_items(&self) -> Vec<Self> {
        let array = self.value.get_ref().as_array();
        array.map_or(vec![*self], |array| array.iter().map(|value| Self { value, ..*self }).collect())
    }

    fn make_type_error(&self, expected: &str) -> ConfigError {
        self.make_error(format!("the value is of type {}; write {expected}", self.value.get_ref().type_str()))
    }
}

/// Parses `text` and passes the document to `read`. Prefixes any error with `path` and the line number.
pub fn with_document<T>(
    text: &str,
    path: &Path,
    read: impl FnOnce(&DeTable<'_>) -> Result<T, ConfigError>,
) -> anyhow::Result<T> {
    let document = DeTable::parse(text).map_err(|error| ConfigError::from_syntax_error(text, &error));
    document.and_then(|document| read(document.get_ref())).map_err(|error| {
        let line = 1 + text.bytes().take(error.offset).filter(|&byte| byte == b'\n').count();
        anyhow!("{}:{line}: {}", path.display(), error.message)
    })
}

/// Whether `c` only looks like an ASCII space or quote. Web pages and word processors insert such characters.
pub fn is_lookalike(c: char) -> bool {
    (c.is_whitespace() && !c.is_ascii()) || "“”‘’".contains(c)
}

fn suggest_key(name: &str, keys: &[&str]) -> String {
    let name: String = name.to_lowercase().chars().take(64).collect();
    if name == "sha256_96" {
        return "name it in the proposal, as in esp = [\"aes128-sha256_96\"]".into();
    }
    match keys.iter().map(|key| (strsim::damerau_levenshtein(&name, key), key)).min() {
        Some((0..=2, key)) => format!("did you mean {key}?"),
        _ => format!("remove or move it: the keys here are {}", keys.join(", ")),
    }
}
