//! Resolves `section : other { }` references, so that each section contains everything that it inherits.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::rc::Rc;

use anyhow::{Result, ensure};
use zeroize::Zeroizing;

use super::diagnostics::{Diagnostic, Diagnostics, SourceLocation};
use super::syntax::{Assignment, MAX_NESTING, ROOT, RawSection};

/// A section with its references resolved.
pub struct Section {
    pub name: String,
    /// The names of its ancestors and its own, joined by dots.
    path: Rc<str>,
    location: SourceLocation,
    /// Another section inherits from it, or from a part of it.
    pub is_template: bool,
    pub settings: Vec<Setting>,
    pub sections: Vec<Section>,
}

/// A `key = value` line of a resolved section.
pub struct Setting {
    pub key: String,
    pub value: Rc<Zeroizing<String>>,
    pub location: SourceLocation,
    section: Rc<str>,
}

struct Resolver<'a> {
    raw_sections: &'a [RawSection],
    /// The remaining bytes of expansion. References multiply a file's content, so the file size alone does not bound
    /// the work.
    budget: usize,
    templates: HashSet<usize>,
}

/// The indexes of the sections that are merged into one, highest precedence first.
#[derive(Default)]
struct Layers {
    order: Vec<usize>,
    seen: HashSet<usize>,
}

const MAX_EXPANDED_BYTES: usize = 128 << 20;
/// The approximate memory use of an entry, excluding its text.
const ENTRY_BYTES: usize = 128;

/// Resolves all references, and returns the root section.
pub fn resolve(raw_sections: &[RawSection], diagnostics: &mut Diagnostics) -> Result<Section> {
    let mut resolver = Resolver { raw_sections, budget: MAX_EXPANDED_BYTES, templates: HashSet::new() };
    for section in raw_sections {
        for path in &section.references {
            resolver.templates.extend(path.split('.').next().and_then(|first| raw_sections[ROOT].by_name.get(first)));
            let mut found = Layers::default();
            resolver.resolve_reference(path, &mut found, 0)?;
            if found.order.is_empty() {
                let text = format!("{} inherits nothing from {path:.200}: there is no such section", section.name);
                diagnostics.add(section.location.diagnose(text));
            }
        }
    }
    resolver.build_section(&[ROOT], "".into(), 0)
}

impl Resolver<'_> {
    fn consume_budget(&mut self, bytes: usize, location: &SourceLocation) -> Result<()> {
        let limit = MAX_EXPANDED_BYTES >> 20;
        ensure!(
            self.budget >= bytes + ENTRY_BYTES,
            "{location}: with its references the file expands past {limit} MiB"
        );
        self.budget -= bytes + ENTRY_BYTES;
        Ok(())
    }

    fn add_layer(&mut self, index: usize, layers: &mut Layers, depth: usize) -> Result<()> {
        let section = &self.raw_sections[index];
        self.consume_budget(0, &section.location)?;
        ensure!(depth <= MAX_NESTING, "{}: references go in a circle, or over {MAX_NESTING} deep", section.location);
        if layers.seen.insert(index) {
            layers.order.push(index);
            for path in &section.references {
                self.resolve_reference(path, layers, depth + 1)?;
            }
        }
        Ok(())
    }

    /// Adds the sections at `path` to `layers`. A path starts at the root, and may pass through inherited sections.
    fn resolve_reference(&mut self, path: &str, layers: &mut Layers, depth: usize) -> Result<()> {
        let (raw_sections, mut parents) = (self.raw_sections, Layers { order: vec![ROOT], ..Layers::default() });
        let mut names = path.split('.').peekable();
        while let Some(name) = names.next() {
            let mut inner = Layers::default();
            for &parent in &parents.order {
                self.consume_budget(name.len(), &raw_sections[parent].location)?;
                if let Some(&found) = raw_sections[parent].by_name.get(name) {
                    self.add_layer(found, if names.peek().is_some() { &mut inner } else { layers }, depth)?;
                }
            }
            parents = inner;
        }
        Ok(())
    }

    fn build_section(&mut self, layers: &[usize], path: Rc<str>, depth: usize) -> Result<Section> {
        let (raw_sections, own) = (self.raw_sections, &self.raw_sections[layers[0]]);
        ensure!(depth <= MAX_NESTING, "{}: with its references this nests over {MAX_NESTING} deep", own.location);
        self.consume_budget(path.len(), &own.location)?;
        let (mut settings, mut keys) = (Vec::new(), HashSet::new());
        let (mut names, mut inner) = (Vec::new(), HashMap::<&str, Layers>::new());
        for layer in layers.iter().map(|&index| &raw_sections[index]) {
            let start = settings.len();
            for Assignment { key, value, location } in layer.assignments.iter().rev() {
                self.consume_budget(key.len() + path.len() + value.as_ref().map_or(0, |value| value.len()), location)?;
                if keys.insert(key)
                    && let Some(value) = value.clone()
                {
                    settings.push(Setting {
                        key: key.clone(),
                        value,
                        location: location.clone(),
                        section: path.clone(),
                    });
                }
            }
            settings[start..].reverse();
            for &index in &layer.sections {
                let name = raw_sections[index].name.as_str();
                if !inner.contains_key(name) {
                    names.push(name);
                }
                self.add_layer(index, inner.entry(name).or_default(), 0)?;
            }
        }
        let mut sections = Vec::new();
        for name in names {
            let path = if depth == 0 { name.into() } else { format!("{path}.{name}").into() };
            sections.push(self.build_section(&inner[name].order, path, depth + 1)?);
        }
        let is_template = self.templates.contains(&layers[0]);
        Ok(Section { name: own.name.clone(), path, location: own.location.clone(), is_template, settings, sections })
    }
}

impl Section {
    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.key == key)
    }

    pub fn parse<T>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>, Diagnostic> {
        self.get(key).map(|setting| setting.parse(parse)).transpose()
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    /// Compares case-insensitively. Many section names are a fixed prefix followed by an arbitrary unique suffix.
    pub fn starts_with(&self, prefix: &str) -> bool {
        super::values::strip_prefix_ignore_case(&self.name, prefix).is_some()
    }

    /// Returns the subsections of the subsection called `name`.
    pub fn subsections_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.sections.iter().filter(move |section| section.has_name(name)).flat_map(|section| &section.sections)
    }

    pub fn diagnose(&self, text: impl Display) -> Diagnostic {
        self.location.diagnose(format_args!("{}: {text}", self.path))
    }
}

impl Setting {
    pub fn text(&self) -> &str {
        self.value.trim()
    }

    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Diagnostic> {
        parse(self.text()).map_err(|error| self.diagnose(error))
    }

    pub fn diagnose(&self, text: impl Display) -> Diagnostic {
        let dot = if self.section.is_empty() { "" } else { "." };
        self.location.diagnose(format_args!("{}{dot}{}: {text}", self.section, self.key))
    }
}
