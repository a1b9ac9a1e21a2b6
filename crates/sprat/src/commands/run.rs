//! `sprat run`.

use std::path::PathBuf;

use anyhow::Result;
use sprat_control::status::Privilege;
use sprat_daemon::{Gateway, control_server, metrics, systemd};
use sprat_privsep::sandbox::{self, Account};
use sprat_privsep::{MonitorClient, PrivilegedMonitor};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use crate::logging;

#[derive(clap::Args)]
pub struct Options {
    /// Path of the config file
    #[arg(long, value_name = "FILE", default_value = sprat_config::DEFAULT_PATH)]
    config: PathBuf,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// Log format; by default journal under systemd, and otherwise text
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    log_format: Option<logging::Format>,
    /// The user that the network-facing process runs as; if started by root, by default sprat, or else nobody
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

/// Logs a failure as the last line of the log, in the selected format.
pub fn run(options: Options) -> Result<()> {
    logging::init(options.log_level, options.log_format);
    match fork_and_serve(options) {
        Err(error) if tracing::enabled!(tracing::Level::ERROR) => {
            tracing::error!("{error:#}");
            std::process::exit(1)
        }
        result => result,
    }
}

fn fork_and_serve(options: Options) -> Result<()> {
    let (owner_uid, account) = (nix::unistd::geteuid().as_raw(), Account::choose(options.user.as_deref())?);
    sandbox::forbid_core_dumps()?;
    let monitor = PrivilegedMonitor::fork(options.config)?;
    systemd::connect()?;
    // The runtime opens a Unix socket for signals, so it must be created before the sandbox. It has no threads yet.
    super::block_on(async {
        let privilege = sandbox::enter(&account)?;
        let host = monitor.connect()?;
        match (serve(&host, owner_uid, privilege).await, host.release().await) {
            (Err(error), Ok(Some(remaining_state))) => Err(anyhow::anyhow!("{error:#}; {remaining_state}")),
            (Err(error), _) | (Ok(()), Err(error)) => Err(error),
            (Ok(()), Ok(remaining_state)) => {
                tracing::info!(
                    "stopped{}",
                    remaining_state.map(|remaining_state| format!("; {remaining_state}")).unwrap_or_default()
                );
                Ok(())
            }
        }
    })
}

async fn serve(host: &MonitorClient, owner_uid: u32, privilege: Privilege) -> Result<()> {
    let (stop, mut sighup) = (sprat_privsep::runtime::install_stop_handlers()?, signal(SignalKind::hangup())?);
    let config = host.read_config().await?;
    host.lock_instance().await?;
    let metrics_listener = if config.metrics.is_some() { Some(host.listen_for_metrics().await?) } else { None };
    let gateway = Gateway::start(config, host.clone()).await?;
    tracing::info!("running with {privilege}");
    for warning in &privilege.warnings {
        tracing::warn!("{warning}");
    }
    let handle = gateway.handle();
    let reload_on_sighup = async {
        // The gateway logs the result of each reload.
        while sighup.recv().await.is_some() && handle.reload().await.is_ok() {}
    };
    let until_stopped = async {
        let listener = host.listen_for_control().await?;
        systemd::notify_ready();
        let check_alive = async || host.check_alive().await.and(handle.check_alive().await);
        let result = tokio::select! {
            () = stop => Ok(()),
            () = reload_on_sighup => Ok(()),
            result = host.wait_for_stop() => result,
            result = systemd::feed_watchdog(check_alive) => result,
            result = metrics::serve(metrics_listener, handle.clone()) => result,
            result = control_server::serve(listener, handle.clone(), owner_uid, privilege) => result,
        };
        systemd::notify_stopping();
        result
    };
    gateway.run(until_stopped).await
}
