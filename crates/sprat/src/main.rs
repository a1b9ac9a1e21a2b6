use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match sprat::commands::Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("sprat: {error:#}");
            ExitCode::FAILURE
        }
    }
}
