//! `sprat top`.

mod screen;
mod view;

use std::time::{Duration, Instant};

use anyhow::Result;
use sprat_control::client::request_status;

use self::screen::{Input, Screen};
use self::view::{Sample, View};

#[derive(clap::Args)]
pub struct Options {
    /// Time between updates, from 0.1 to 3600
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = parse_interval)]
    interval: Duration,
    #[command(flatten)]
    daemon: super::Daemon,
}

pub fn run(options: &Options) -> Result<()> {
    let read_sample =
        || request_status(&options.daemon.socket).map(|status| Sample { status, sampled_at: Instant::now() });
    let mut view = View::new(read_sample()?);
    let mut screen = Screen::open()?;
    let mut next_update = Instant::now() + options.interval;
    loop {
        screen.draw(&view.render_lines(screen.get_row_count()))?;
        let page_rows = screen.get_row_count() as isize / 2;
        match screen.wait_for_input(next_update.saturating_duration_since(Instant::now()))? {
            Input::Quit => return Ok(()),
            Input::Sort => view.cycle_sort_order(),
            Input::ScrollLines(lines) => view.scroll(lines),
            Input::ScrollPages(pages) => view.scroll(pages * page_rows),
            Input::Ignored => {}
        }
        if Instant::now() >= next_update {
            view.update(read_sample());
            next_update = Instant::now() + options.interval;
        }
    }
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a number of seconds from 0.1 to 3600")
}
