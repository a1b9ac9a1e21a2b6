//! `sprat completions` and `sprat manpages`. Both come from the command line's own definition, and the config's page
//! from docs/reference/configuration.md.

mod markdown;

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::Cli;

const CONFIGURATION: &str = include_str!("../../../../../docs/reference/configuration.md");
const SOURCE: &str = concat!("sprat ", env!("CARGO_PKG_VERSION"));
/// An empty date would shift the other fields of the title line.
const NO_DATE: &str = "\"\"";
const MANUAL: &str = "sprat manual";

pub fn print_completions(shell: Shell, out: &mut impl Write) -> Result<()> {
    // The generator panics on a write error, so it writes to a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "sprat", &mut script);
    Ok(out.write_all(&script)?)
}

pub fn write_pages(directory: &Path) -> Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    write_command_pages(&command, directory)?;
    let page = markdown::render_page("sprat.toml", "the configuration of the sprat IPsec gateway", CONFIGURATION);
    write_page(&directory.join("man5"), "sprat.toml.5", page.as_bytes())
}

fn write_command_pages(command: &Command, directory: &Path) -> Result<()> {
    let (man, mut page) = (Man::new(command.clone()).date(NO_DATE).source(SOURCE).manual(MANUAL), Vec::new());
    man.render(&mut page)?;
    page.extend(b".SH \"SEE ALSO\"\n.BR sprat (1),\n.BR sprat.toml (5)\n");
    write_page(&directory.join("man1"), &man.get_filename(), &page)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        write_command_pages(subcommand, directory)?;
    }
    Ok(())
}

fn write_page(directory: &Path, name: &str, page: &[u8]) -> Result<()> {
    let written = fs::create_dir_all(directory).and_then(|()| fs::write(directory.join(name), page));
    written.with_context(|| format!("cannot write {}", directory.join(name).display()))
}
