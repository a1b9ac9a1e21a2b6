//! The active crypto backend, with its device if it has one.

use std::sync::Arc;

use anyhow::Result;
use sprat_config::{self as config, BackendChoice, Config};
use sprat_crypto::Backend;
use sprat_datapath::CompletionMode;
use sprat_privsep::MonitorClient;

use super::accelerator::Accelerator;

pub struct ActiveBackend {
    pub backend: Arc<dyn Backend>,
    pub accelerator: Option<Accelerator>,
    choice: BackendChoice,
    fpga: Option<config::Fpga>,
}

impl ActiveBackend {
    pub async fn start(config: &Config, monitor: &MonitorClient) -> Result<Self> {
        Self::start_with(config.backend, config.fpga.clone(), config.backend == BackendChoice::Fpga, monitor).await
    }

    /// Starts the backend of `config`, or returns `None` if it is unchanged. A device has one owner at a time, so this
    /// may detach the current one.
    pub async fn start_replacement(&self, config: &Config, monitor: &MonitorClient) -> Result<Option<Self>> {
        if (self.choice, &self.fpga) == (config.backend, &config.fpga) {
            return Ok(None);
        }
        let both = self.fpga.as_ref().zip(config.fpga.as_ref());
        if both.is_some_and(|(current, next)| current.settings.device == next.settings.device) {
            self.detach().await?;
        }
        Self::start(config, monitor).await.map(Some)
    }

    /// Restarts this backend if it detached its device for a reload that then failed.
    pub async fn restart_if_detached(&self, monitor: &MonitorClient) -> Result<Option<Self>> {
        if !self.accelerator.as_ref().is_some_and(Accelerator::is_stopped) {
            return Ok(None);
        }
        Self::start_with(self.choice, self.fpga.clone(), false, monitor).await.map(Some)
    }

    /// The backend's keys and queues continue to work, on the CPU.
    pub async fn detach(&self) -> Result<()> {
        match &self.accelerator {
            Some(accelerator) => accelerator.stop().await,
            None => Ok(()),
        }
    }

    pub fn get_completion_mode(&self) -> CompletionMode {
        if self.accelerator.is_some() { CompletionMode::Asynchronous } else { CompletionMode::Synchronous }
    }

    async fn start_with(
        choice: BackendChoice,
        fpga: Option<config::Fpga>,
        needs_device: bool,
        monitor: &MonitorClient,
    ) -> Result<Self> {
        let Some(settings) = &fpga else {
            return Ok(Self { backend: crate::create_cpu_backend(choice)?, accelerator: None, choice, fpga });
        };
        let accelerator = Accelerator::start(settings, choice, needs_device, monitor).await?;
        Ok(Self { backend: accelerator.backend(), accelerator: Some(accelerator), choice, fpga })
    }
}
