//! A fake device that computes with the reference backend, with configurable speed and faults.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sprat_crypto::device::{Attachment, Device, Fault, Request, Ring, SubmitError};
use sprat_crypto::{Direction, JobStatus, Key, Keys, PacketKey, SoftwareKey, Suite};
use sprat_scheduler::{Clock, SimulatedClock};

#[derive(Clone)]
pub struct Board {
    clock: Arc<SimulatedClock>,
    state: Arc<Mutex<State>>,
}

pub struct State {
    pub description: &'static str,
    pub suites: Vec<Suite>,
    pub ring_len: usize,
    /// Each job takes `per_job` sequentially, and then `latency` plus up to `jitter` in parallel with the others.
    pub per_job: Duration,
    pub latency: Duration,
    pub jitter: Duration,
    /// The time by which an empty poll advances the clock.
    pub tick: Duration,
    pub attach_error: Option<&'static str>,
    pub refusal: Option<SubmitError>,
    pub fault: Option<&'static str>,
    pub is_stalled: bool,
    /// Changes results in this suite and direction.
    pub corrupts: Option<(Suite, Direction, Corruption)>,
    /// The probability that a completion is a [`InjectedFault`].
    pub fault_probability: f64,
    pub next_injected_fault: Option<InjectedFault>,
    pub attempts: usize,
    pub detaches: usize,
    pub doorbells: usize,
    pub pushes: usize,
    pub progress_reads: usize,
    pub is_attached: bool,
    rng: StdRng,
}

#[derive(Clone, Copy, Debug)]
pub enum Corruption {
    /// Flips a bit this far from the packet's end.
    Byte(usize),
    Verdict(JobStatus),
}

#[derive(Clone, Copy, Debug)]
pub enum InjectedFault {
    Error,
    NoOutcome,
    Fault,
    UnknownBatch,
    UnknownJob,
    Twice,
    Lost,
}

struct Session {
    board: Board,
    is_detached: AtomicBool,
}

struct BoardRing {
    session: Arc<Session>,
    unannounced: Vec<Job>,
    running: Vec<Job>,
    polled: Option<Job>,
    busy_until: Duration,
}

#[derive(Clone)]
struct Job {
    ticket: u32,
    input: Vec<u8>,
    output: Vec<u8>,
    outcome: JobStatus,
    ready_at: Duration,
    is_echo: bool,
}

impl Board {
    pub fn new(clock: Arc<SimulatedClock>, suites: Vec<Suite>, seed: u64) -> Self {
        let state = State {
            description: "a test board",
            suites,
            ring_len: 256,
            per_job: Duration::ZERO,
            latency: Duration::from_micros(50),
            jitter: Duration::ZERO,
            tick: Duration::from_millis(1),
            attach_error: None,
            refusal: None,
            fault: None,
            is_stalled: false,
            corrupts: None,
            fault_probability: 0.0,
            next_injected_fault: None,
            attempts: 0,
            detaches: 0,
            doorbells: 0,
            pushes: 0,
            progress_reads: 0,
            is_attached: false,
            rng: StdRng::seed_from_u64(seed),
        };
        Self { clock, state: Arc::new(Mutex::new(state)) }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

impl Device for Board {
    fn name(&self) -> &'static str {
        "fpga"
    }

    fn prepare(&self, suite: Suite, keys: &Keys) -> Key {
        Key::new("fpga", (suite, SoftwareKey::new(suite, keys).unwrap()))
    }

    fn attach(&self) -> Result<Arc<dyn Attachment>, Fault> {
        let mut state = self.state();
        assert!(!state.is_attached, "the last attachment was not detached");
        state.attempts += 1;
        if let Some(cause) = state.attach_error.or(state.is_stalled.then_some("no answer")) {
            return Err(Fault(cause.into()));
        }
        (state.is_attached, state.fault) = (true, None);
        Ok(Arc::new(Session { board: self.clone(), is_detached: false.into() }))
    }
}

impl Attachment for Session {
    fn description(&self) -> String {
        self.board.state().description.into()
    }

    fn supports(&self, suite: Suite) -> bool {
        self.board.state().suites.contains(&suite)
    }

    fn open_ring(self: Arc<Self>) -> Box<dyn Ring> {
        let (unannounced, running, polled, busy_until) = Default::default();
        Box::new(BoardRing { session: self, unannounced, running, polled, busy_until })
    }

    fn progress(&self) -> Result<u64, Fault> {
        let mut state = self.board.state();
        state.progress_reads += 1;
        Ok(if state.is_stalled { 0 } else { state.progress_reads as u64 })
    }

    fn detach(&self) -> Result<(), Fault> {
        assert!(!self.is_detached.swap(true, Relaxed), "detached twice");
        let mut state = self.board.state();
        state.is_attached = false;
        state.detaches += 1;
        if state.is_stalled { Err(Fault("it did not stop".into())) } else { Ok(()) }
    }
}

impl Ring for BoardRing {
    fn push(&mut self, Request { ticket, direction, key, packet, framing }: Request<'_>) -> Result<(), SubmitError> {
        let mut state = self.session.board.state();
        let is_broken = self.session.is_detached.load(Relaxed) || state.fault.is_some();
        if is_broken || self.unannounced.len() + self.running.len() >= state.ring_len {
            return Err(SubmitError::Full);
        }
        state.refusal.map_or(Ok(()), Err)?;
        let (suite, key) = key.state::<(Suite, SoftwareKey)>().unwrap();
        assert!(state.suites.contains(suite) && framing.body_len(*suite, packet.len()).is_some());
        let mut output = packet.to_vec();
        let mut outcome = match direction {
            Direction::Seal => key.seal(&mut output, framing),
            Direction::Open => key.open(&mut output, framing),
        };
        match state.corrupts.filter(|corrupts| (corrupts.0, corrupts.1) == (*suite, direction)) {
            Some((.., Corruption::Byte(from_end))) => output[packet.len() - from_end] ^= 1,
            Some((.., Corruption::Verdict(verdict))) => outcome = verdict,
            None => {}
        }
        state.pushes += 1;
        let (input, ready_at) = (packet.to_vec(), Duration::MAX);
        self.unannounced.push(Job { ticket, input, output, outcome, ready_at, is_echo: false });
        Ok(())
    }

    fn ring_doorbell(&mut self) {
        let mut state = self.session.board.state();
        state.doorbells += 1;
        for job in self.unannounced.drain(..) {
            self.busy_until = self.busy_until.max(self.session.board.clock.now()) + state.per_job;
            let ready_at = self.busy_until + state.latency + state.jitter.mul_f64(state.rng.random());
            self.running.push(Job { ready_at, ..job });
        }
    }

    fn poll(&mut self) -> Result<Option<u32>, Fault> {
        let (mut state, clock) = (self.session.board.state(), &self.session.board.clock);
        if let Some(cause) = state.fault.or(self.session.is_detached.load(Relaxed).then_some("detached")) {
            return Err(Fault(cause.into()));
        }
        let is_ready = |job: &Job| job.is_echo || job.ready_at <= clock.now() && !state.is_stalled;
        let Some(index) = self.running.iter().position(is_ready) else {
            clock.advance(if self.running.is_empty() { Duration::ZERO } else { state.tick });
            return Ok(None);
        };
        let mut job = self.running.remove(index);
        match state.draw_injected_fault() {
            None => {}
            Some(InjectedFault::Error) => job.outcome = JobStatus::Failed,
            Some(InjectedFault::NoOutcome) => job.outcome = JobStatus::Pending,
            Some(InjectedFault::Fault) => return Err(Fault("a bad completion".into())),
            Some(InjectedFault::UnknownBatch) => job.ticket ^= 1 << 31,
            Some(InjectedFault::UnknownJob) => job.ticket ^= 1 << 15,
            Some(InjectedFault::Twice) => self.running.insert(0, Job { is_echo: true, ..job.clone() }),
            Some(InjectedFault::Lost) => {
                self.running.push(Job { ready_at: Duration::MAX, is_echo: false, ..job });
                return Ok(None);
            }
        }
        Ok(Some(self.polled.insert(job).ticket))
    }

    fn take(&mut self, packet: &mut [u8]) -> JobStatus {
        let job = self.polled.take().expect("a job was polled");
        assert!(packet == job.input, "this is not the packet that was pushed");
        if job.outcome == JobStatus::Done {
            packet.copy_from_slice(&job.output);
        }
        job.outcome
    }

    fn wake_on_finish(&mut self, _: &Waker) -> bool {
        true
    }
}

impl State {
    fn draw_injected_fault(&mut self) -> Option<InjectedFault> {
        use InjectedFault::*;
        const ALL: [InjectedFault; 7] = [Error, NoOutcome, Fault, UnknownBatch, UnknownJob, Twice, Lost];
        let drawn = self.rng.random_bool(self.fault_probability).then(|| ALL[self.rng.random_range(..ALL.len())]);
        self.next_injected_fault.take().or(drawn)
    }
}
