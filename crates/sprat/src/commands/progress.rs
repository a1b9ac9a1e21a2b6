//! Progress bars, which are shown only if standard output is a terminal.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

/// Creates a bar that is drawn on standard error, and erased when dropped.
pub fn create_bar(step_count: u64) -> ProgressBar {
    if !io::stdout().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{msg:30!} [{wide_bar}] {percent:>3}%").expect("the template is valid");
    ProgressBar::new(step_count).with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear)
}

/// Awaits `task`, showing the elapsed time as a fraction of `expected_duration`.
pub async fn await_with_progress<T>(
    message: &'static str,
    expected_duration: Duration,
    task: impl Future<Output = T>,
) -> T {
    let (bar, mut task) =
        (create_bar(expected_duration.as_millis() as u64).with_message(message), std::pin::pin!(task));
    while !bar.is_hidden() {
        bar.set_position(bar.elapsed().min(expected_duration).as_millis() as u64);
        if let Ok(output) = tokio::time::timeout(REFRESH_INTERVAL, &mut task).await {
            return output;
        }
    }
    task.await
}
