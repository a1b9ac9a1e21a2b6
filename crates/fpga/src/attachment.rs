//! One period of ownership of the device, from one reset to the next.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use sprat_crypto::Suite;
use sprat_crypto::device::{Attachment, Fault, Ring};

use crate::capabilities::Capabilities;
use crate::engine::Engine;
use crate::hardware::Hardware;
use crate::interrupt_thread;
use crate::layout::State;
use crate::opened::Opened;
use crate::queue_pair::QueuePair;
use crate::registers::Registers;
use crate::ring::FpgaRing;
use crate::settings::DeviceSpec;
use crate::waker::EventFdWaker;

pub struct AttachedDevice {
    pub engine: Arc<Engine>,
    pub device: DeviceSpec,
    description: String,
    /// `None` after a detach. Rings may outlive the detach, but the next attach needs every descriptor closed.
    resources: Mutex<Option<ActiveResources>>,
}

struct ActiveResources {
    hardware: Arc<Hardware>,
    thread: JoinHandle<()>,
}

impl AttachedDevice {
    pub fn start(Opened { device, registers: window, claim, lock }: Opened, interrupts: bool) -> Result<Self, Fault> {
        let registers = Registers::identify(&window)?;
        drop(window);
        let capabilities = Capabilities::read(&registers)?;
        if capabilities.ciphers().is_empty() {
            return Err(Fault("it has no cipher, and so no ESP suite; build an image with a cipher and a hash".into()));
        }
        let (claim, waker) = (claim?, Arc::new(EventFdWaker::new()?));
        let memory = claim.memory.to_string();
        let hardware = Arc::new(Hardware::start(registers, claim, lock)?);
        let interrupts = interrupts && hardware.test_interrupt();
        let engine = Arc::new(Engine::new(&hardware, capabilities, interrupts, waker));

        let shared = (engine.clone(), hardware.clone());
        let thread =
            thread::Builder::new().name("fpga".into()).spawn(move || interrupt_thread::run(&shared.0, &shared.1));
        let thread = thread.inspect_err(|_| hardware.disable());
        let thread = thread.map_err(|error| Fault(format!("cannot start its thread: {error}")))?;
        let description = format!(
            "{device}, image {} ({} {}), {memory}, {}",
            capabilities.image,
            capabilities.ciphers(),
            capabilities.hashes(),
            if interrupts { "with interrupts" } else { "polled" }
        );
        Ok(Self { engine, device, description, resources: Mutex::new(Some(ActiveResources { hardware, thread })) })
    }

    fn lock_resources(&self) -> MutexGuard<'_, Option<ActiveResources>> {
        self.resources.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Attachment for AttachedDevice {
    fn description(&self) -> String {
        self.description.clone()
    }

    fn supports(&self, suite: Suite) -> bool {
        self.engine.capabilities.supports(suite)
    }

    fn open_ring(self: Arc<Self>) -> Box<dyn Ring> {
        Box::new(FpgaRing::new(self.engine.clone(), self))
    }

    fn progress(&self) -> Result<u64, Fault> {
        self.engine.check_health()?;
        let progress = self
            .lock_resources()
            .as_ref()
            .ok_or_else(make_detached_error)
            .and_then(|resources| resources.hardware.read_progress());
        let verified = progress
            .and_then(|progress| self.engine.for_each_pair(QueuePair::verify_completion_count).map(|()| progress));
        verified.map_err(|fault| self.engine.fail(fault))
    }

    fn detach(&self) -> Result<(), Fault> {
        let Some(ActiveResources { hardware, thread }) = self.lock_resources().take() else { return Ok(()) };
        self.engine.fail(make_detached_error());
        // If the interrupt thread panicked, the panic was already printed, and the device must still be stopped.
        _ = thread.join();
        let pairs: Vec<QueuePair> = self.engine.lock_all().take_all().collect();
        hardware.disable();
        pairs.iter().for_each(QueuePair::wipe_secrets);
        // The device may write more output until it has stopped, so the buffers are wiped again.
        hardware.wait_for_state(State::Stopped).map(|()| pairs.iter().for_each(QueuePair::wipe_secrets))
    }
}

impl Drop for AttachedDevice {
    fn drop(&mut self) {
        // The next attach confirms that the device has stopped.
        _ = self.detach();
    }
}

fn make_detached_error() -> Fault {
    Fault("the device is detached".into())
}
