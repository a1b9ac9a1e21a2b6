//! A configured FPGA, from its first attach until the daemon stops or a reload removes it.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use sprat_config as config;
use sprat_config::BackendChoice;
use sprat_control::status::{Backends, FpgaStatus};
use sprat_crypto::Backend;
use sprat_fpga::{DeviceSpec, Fpga};
use sprat_privsep::MonitorClient;
use sprat_scheduler::{Hybrid, Policy};
use tokio::task::{JoinHandle, spawn_blocking};

use super::device_access::DeviceAccess;

/// The scheduler's calls block while the monitor client opens the device, and that client runs on the control plane's
/// thread. The calls are therefore made from other threads, and stopping is awaited instead of being left to `Drop`.
pub struct Accelerator {
    device: DeviceSpec,
    hybrid: Arc<Hybrid>,
    /// `None` after [`stop`](Self::stop).
    supervisor: RefCell<Option<JoinHandle<()>>>,
}

impl Accelerator {
    pub async fn start(
        config: &config::Fpga,
        choice: BackendChoice,
        is_required: bool,
        monitor: &MonitorClient,
    ) -> Result<Self> {
        let access = DeviceAccess::new(config.clone(), monitor.clone());
        let (library, fpga) = (access.build_library(), Fpga::new(move || access.open(), config.interrupts));
        let policy = Policy { threshold: config.threshold, only_where_faster: choice != BackendChoice::Fpga };
        let hybrid = Arc::new(Hybrid::new(crate::create_cpu_backend(choice)?, Arc::new(fpga), policy));
        if let Some(library) = library {
            hybrid.use_library(library);
        }

        // Tunnels that can run without the device do not wait for an image load.
        if is_required || config.loading.is_none() {
            match call_on_blocking_thread(&hybrid, Hybrid::attach).await? {
                Ok(()) => tracing::info!("attached {}", hybrid.report().description.unwrap_or_default()),
                Err(fault) if is_required => bail!("backend = \"fpga\", but the device cannot be used: {fault}"),
                Err(fault) => tracing::warn!("starting without the fpga device, which will be tried again: {fault}"),
            }
        }
        let supervisor = Some(call_on_blocking_thread(&hybrid, Hybrid::supervise)).into();
        Ok(Self { device: config.settings.device.clone(), supervisor, hybrid })
    }

    pub fn backend(&self) -> Arc<dyn Backend> {
        self.hybrid.clone()
    }

    pub fn get_status(&self) -> (Backends, FpgaStatus) {
        let report = self.hybrid.report();
        let backends = report
            .backends
            .iter()
            .map(|(&name, &volume)| (name.into(), crate::fpga_status::convert_volume(volume)))
            .collect();
        (backends, crate::fpga_status::build_fpga_status(&self.device, report))
    }

    /// Detaches the device, which erases its keys, after any load in progress. The CPU finishes its outstanding jobs.
    pub async fn stop(&self) -> Result<()> {
        let Some(supervisor) = self.supervisor.take() else { return Ok(()) };
        call_on_blocking_thread(&self.hybrid, Hybrid::stop)
            .await
            .and(supervisor.await)
            .context("cannot detach the device")
    }

    pub fn is_stopped(&self) -> bool {
        self.supervisor.borrow().is_none()
    }
}

fn call_on_blocking_thread<T: Send + 'static>(hybrid: &Arc<Hybrid>, call: fn(&Hybrid) -> T) -> JoinHandle<T> {
    let hybrid = hybrid.clone();
    spawn_blocking(move || call(&hybrid))
}
