//! Converts a Markdown page to a man page of section 5.

use std::mem::take;

use clap_mangen::roff::{Inline, Roff, bold, italic, roman};
use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

#[derive(Default)]
struct ManPageWriter {
    roff: Roff,
    /// The text since the last roff request.
    line: Vec<Inline>,
    headings: Vec<Vec<Inline>>,
    row: Vec<Vec<Inline>>,
}

pub fn render_page(name: &str, summary: &str, markdown: &str) -> String {
    let mut writer = ManPageWriter::default();
    writer.roff.control("TH", [&name.to_uppercase(), "5", super::NO_DATE, super::SOURCE, super::MANUAL]);
    writer.roff.control("SH", ["NAME"]).text([roman(format!("{name} - {summary}"))]);
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        writer.handle_event(event);
    }
    writer.roff.control("SH", ["SEE ALSO"]).text([bold("sprat"), roman("(1), "), bold("sprat-check"), roman("(1)")]);
    writer.roff.render()
}

impl ManPageWriter {
    fn handle_event(&mut self, event: Event<'_>) {
        match event {
            Event::Text(text) => self.line.push(roman(text.trim_end_matches('\n'))),
            Event::Code(text) => self.line.push(bold(&*text)),
            Event::SoftBreak | Event::HardBreak => self.line.push(roman(" ")),
            Event::Start(Tag::Paragraph) => self.write_request("PP", &[]),
            Event::Start(Tag::Item) => self.write_request("IP", &["\\(bu", "2"]),
            Event::Start(Tag::CodeBlock(_)) => {
                for name in ["PP", "RS", "nf"] {
                    self.write_request(name, &[]);
                }
            }
            Event::End(TagEnd::CodeBlock) => {
                for name in ["fi", "RE"] {
                    self.write_request(name, &[]);
                }
            }
            Event::End(TagEnd::Paragraph | TagEnd::Item) => self.flush_line(),
            Event::Start(Tag::Heading { .. }) => self.write_request("SH", &[]),
            Event::End(TagEnd::Heading(HeadingLevel::H1)) => self.line = vec![roman("DESCRIPTION")],
            Event::End(TagEnd::TableCell) => self.row.push(take(&mut self.line)),
            Event::Start(Tag::Table(_)) => self.flush_line(),
            Event::End(TagEnd::TableHead) => self.headings = take(&mut self.row),
            Event::End(TagEnd::TableRow) => self.write_table_row(),
            _ => {}
        }
    }

    /// Writes a table row as its first cell with the other cells below it, because a terminal is too narrow for the
    /// tables.
    fn write_table_row(&mut self) {
        let mut cells = take(&mut self.row).into_iter().zip(self.headings.clone());
        self.write_request("TP", &[]);
        self.line = cells.next().unwrap_or_default().0;
        self.flush_line();
        for (index, (cell, heading)) in cells.filter(|(cell, _)| !cell.is_empty()).enumerate() {
            if index > 0 {
                self.write_request("br", &[]);
            }
            if self.headings.len() > 2 && heading != [roman("Meaning")] {
                let italicize = |part| if let Inline::Roman(text) = part { italic(text) } else { part };
                self.line.extend(heading.into_iter().map(italicize).chain([roman(": ")]));
            }
            self.line.extend(cell);
        }
        self.flush_line();
    }

    fn write_request(&mut self, name: &str, arguments: &[&str]) {
        self.flush_line();
        self.roff.control(name, arguments.iter().copied());
    }

    fn flush_line(&mut self) {
        if !self.line.is_empty() {
            self.roff.text(take(&mut self.line));
        }
    }
}
