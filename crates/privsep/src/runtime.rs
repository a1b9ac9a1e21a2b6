//! The single-threaded tokio runtime on which both processes, and the commands, run.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// The maximum number of threads for blocking calls, such as DNS lookups.
pub const MAX_BLOCKING_THREADS: usize = 40;

/// Runs `work` to completion on the calling thread, and therefore in that thread's network namespace.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, work);
    // A hung DNS lookup must not delay the exit.
    runtime.shutdown_background();
    result
}

/// Sleeps until `deadline`, or forever if it is `None`.
pub async fn sleep_until(deadline: Option<impl Into<tokio::time::Instant>>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

/// Installs handlers for SIGTERM and SIGINT, and returns a future that completes when either arrives.
pub fn install_stop_handlers() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
