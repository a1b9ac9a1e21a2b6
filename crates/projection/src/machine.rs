//! A CPU backend and a device that compute nothing, and take the simulated time that the work would.

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use sprat_crypto::device::{Attachment, Device, Fault, Request, Ring, SubmitError};
use sprat_crypto::{Backend, CpuQueue, Framing, InstallError, JobStatus, Key, Keys, PacketKey, Queue, Suite};
use sprat_scheduler::{Clock, Hybrid, Policy, SimulatedClock};

use crate::engine::{Engine, Timing};
use crate::platforms::{Bus, Case};

/// One case's costs, and its clock. There is one core, so whatever the host does moves the clock.
pub struct Machine {
    pub case: Case,
    pub bus: Bus,
    pub suite: Suite,
    pub timing: Timing,
    pub mhz: f64,
    pub clock: Arc<SimulatedClock>,
}

struct CpuKey(&'static Machine);
pub struct Cpu(pub &'static Machine);

#[derive(Clone)]
struct Card {
    machine: &'static Machine,
    engine: Arc<Mutex<Engine>>,
}

struct CardRing {
    card: Card,
    number: usize,
    /// Tickets and body lengths.
    unannounced: Vec<(u32, usize)>,
    in_flight: usize,
}

/// The driver's, given enough packet memory.
const RING_LEN: usize = 256;
const DESCRIPTOR_LEN: usize = 64;
const COMPLETION_LEN: usize = 8;

impl Machine {
    /// The real scheduler, attached.
    pub fn hybrid(&'static self, policy: Policy) -> Result<Hybrid, Fault> {
        let card = Card { machine: self, engine: Arc::new(Mutex::new(Engine::new(self.timing.clone()))) };
        let hybrid = Hybrid::with_clock(Arc::new(Cpu(self)), Arc::new(card), policy, self.clock.clone());
        hybrid.attach().map(|()| hybrid)
    }

    fn body_len(&self, packet: &[u8], framing: Framing) -> usize {
        framing.body_len(self.suite, packet.len()).expect("the loads make whole packets")
    }
}

impl Backend for Cpu {
    fn name(&self) -> &'static str {
        "cpu"
    }

    fn install(&self, _: Suite, _: &Keys) -> Result<Key, InstallError> {
        Ok(CpuQueue::key(self.name(), CpuKey(self.0)))
    }

    fn open_queue(&self) -> Box<dyn Queue> {
        Box::new(CpuQueue::default())
    }
}

impl PacketKey for CpuKey {
    fn seal(&self, packet: &mut [u8], framing: Framing) -> JobStatus {
        let Machine { case, clock, .. } = self.0;
        clock.advance(case.cpu_packet_ns.time() + case.cpu_mbps.time_for(self.0.body_len(packet, framing)));
        JobStatus::Done
    }

    fn open(&self, packet: &mut [u8], framing: Framing) -> JobStatus {
        self.seal(packet, framing)
    }
}

impl Card {
    /// As it is now.
    fn engine(&self) -> MutexGuard<'_, Engine> {
        let mut engine = self.engine.lock().expect("there is one thread");
        engine.run_until(self.machine.clock.now().as_secs_f64() * self.machine.mhz * 1e6);
        engine
    }
}

impl Device for Card {
    fn name(&self) -> &'static str {
        "fpga"
    }

    fn prepare(&self, _: Suite, _: &Keys) -> Key {
        Key::new(self.name(), ())
    }

    fn attach(&self) -> Result<Arc<dyn Attachment>, Fault> {
        Ok(Arc::new(self.clone()))
    }
}

impl Attachment for Card {
    fn description(&self) -> String {
        self.machine.case.to_string()
    }

    fn supports(&self, suite: Suite) -> bool {
        suite == self.machine.suite
    }

    fn open_ring(self: Arc<Self>) -> Box<dyn Ring> {
        let number = self.engine().open_ring();
        Box::new(CardRing { card: (*self).clone(), number, unannounced: Vec::new(), in_flight: 0 })
    }

    fn progress(&self) -> Result<u64, Fault> {
        Ok(self.machine.clock.now().as_nanos() as u64)
    }

    fn detach(&self) -> Result<(), Fault> {
        Ok(())
    }
}

impl Ring for CardRing {
    fn push(&mut self, Request { ticket, packet, framing, .. }: Request<'_>) -> Result<(), SubmitError> {
        if self.in_flight == RING_LEN {
            return Err(SubmitError::Full);
        }
        let machine @ Machine { bus, clock, .. } = self.card.machine;
        let body_len = machine.body_len(packet, framing);
        clock.advance(bus.job_ns.time() + bus.write_mbps.time_for(DESCRIPTOR_LEN + body_len));
        self.unannounced.push((ticket, body_len));
        self.in_flight += 1;
        Ok(())
    }

    fn ring_doorbell(&mut self) {
        self.card.machine.clock.advance(self.card.machine.bus.doorbell_ns.time());
        let mut engine = self.card.engine();
        self.unannounced.drain(..).for_each(|(ticket, body_len)| engine.submit(self.number, ticket, body_len));
    }

    fn poll(&mut self) -> Result<Option<u32>, Fault> {
        let ticket = self.card.engine().finished(self.number).front().copied();
        if ticket.is_none() {
            self.card.machine.clock.advance(self.card.machine.bus.poll_ns.time());
        }
        Ok(ticket)
    }

    fn take(&mut self, packet: &mut [u8]) -> JobStatus {
        self.card.engine().finished(self.number).pop_front();
        self.in_flight -= 1;
        let machine @ Machine { bus, clock, suite, .. } = self.card.machine;
        let changed_len = machine.body_len(packet, Framing::esp(None)) + suite.tag_len();
        clock.advance(bus.read_mbps.time_for(COMPLETION_LEN + changed_len));
        JobStatus::Done
    }

    fn wake_on_finish(&mut self, _: &Waker) -> bool {
        false
    }
}
