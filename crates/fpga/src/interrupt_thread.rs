//! The attachment's only thread. It turns interrupts into wake-ups, erases dropped keys, and collects the completions
//! that no ring is waiting for. Otherwise it sleeps.

use std::os::fd::AsFd;
use std::time::Duration;

use sprat_crypto::device::Fault;

use crate::engine::Engine;
use crate::hardware::Hardware;
use crate::interrupt::wait;
use crate::queue_pair::QueuePair;
use crate::slot_allocation;

/// The retry interval for unfinished deferred work. It grows, so that a stalled device costs almost no CPU time.
const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(1);
const MAX_RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Returns when the engine has failed or is being detached.
pub fn run(engine: &Engine, hardware: &Hardware) {
    let Err(fault) = run_event_loop(engine, hardware);
    engine.fail(fault);
    engine.lock_all().iter_mut().for_each(QueuePair::wake_all);
}

fn run_event_loop(engine: &Engine, hardware: &Hardware) -> Result<std::convert::Infallible, Fault> {
    let interrupt = hardware.interrupt().filter(|interrupt| engine.interrupts || interrupt.signals_disconnect());
    let waker = &engine.waker;
    let mut retry_interval = None;
    loop {
        let [is_woken, is_interrupted] = match interrupt {
            Some(interrupt) => wait([waker.as_fd(), interrupt.as_fd()], retry_interval)?,
            None => [wait([waker.as_fd()], retry_interval)? == [true], false],
        };
        if is_woken {
            waker.clear();
            retry_interval = Some(MIN_RETRY_INTERVAL);
        }
        engine.check_health()?;
        if let Some(interrupt) = interrupt.filter(|_| is_interrupted) {
            interrupt.clear()?;
            engine.for_each_pair(|pair| if pair.is_interrupting() { pair.collect_completions() } else { Ok(()) })?;
            interrupt.unmask()?;
        }
        if let Some(last) = retry_interval {
            retry_interval = match run_deferred_work(engine)? {
                DeferredWork::Done => None,
                DeferredWork::Advanced => Some(MIN_RETRY_INTERVAL),
                DeferredWork::Waiting => Some((last * 5 / 4).min(MAX_RETRY_INTERVAL)),
            };
        }
    }
}

pub enum DeferredWork {
    Done,
    Advanced,
    Waiting,
}

pub fn run_deferred_work(engine: &Engine) -> Result<DeferredWork, Fault> {
    let mut pairs = engine.lock_all();
    pairs.collect_completions()?;
    let released = slot_allocation::release_one_dropped_key(&mut pairs, &engine.slot_table);
    let mut waiting = engine.slot_table.has_pending_erase();
    for pair in pairs.iter_mut().filter(|pair| pair.has_unattended_jobs()) {
        pair.ring_doorbell();
        waiting = true;
    }
    Ok(match (released, waiting) {
        (true, _) => DeferredWork::Advanced,
        (false, true) => DeferredWork::Waiting,
        (false, false) => DeferredWork::Done,
    })
}
