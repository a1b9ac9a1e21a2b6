//! When the engine finishes each job. Jobs enter one at a time, from the rings round-robin, while a lane is free. Each
//! then takes as long as it would alone, but all slow down alike when their total load exceeds the pipelines' capacity.

use std::collections::VecDeque;

#[derive(Clone)]
pub struct Timing {
    pub lanes: usize,
    /// The minimum cycles between the starts of two jobs.
    pub issue_interval: f64,
    /// By body length, rising.
    pub by_len: Vec<(usize, Cycles)>,
}

#[derive(Clone, Copy)]
pub struct Cycles {
    pub latency: f64,
    /// For each job, with every lane busy.
    pub pipelined: f64,
}

pub struct Engine {
    timing: Timing,
    rings: Vec<Ring>,
    last_ring: usize,
    /// The next to finish is first.
    running: VecDeque<Running>,
    /// The fraction of the pipelines' capacity that the running jobs require.
    load: f64,
    cycle: f64,
    /// Virtual time of the running jobs, in cycles. It advances slower than `cycle` under overload.
    progress: f64,
    next_issue_cycle: f64,
}

#[derive(Default)]
struct Ring {
    pending: VecDeque<(u32, Cycles)>,
    finished: VecDeque<u32>,
}

struct Running {
    ring: usize,
    ticket: u32,
    load: f64,
    done_at_progress: f64,
}

impl Timing {
    /// Interpolates linearly between the measured lengths, and extrapolates beyond them.
    pub fn cycles(&self, body_len: usize) -> Cycles {
        let upper = self.by_len.partition_point(|&(len, _)| len < body_len).clamp(1, self.by_len.len() - 1);
        let ((short_len, short), (long_len, long)) = (self.by_len[upper - 1], self.by_len[upper]);
        let fraction = (body_len as f64 - short_len as f64) / (long_len - short_len) as f64;
        let interpolate = |low: f64, high: f64| low + fraction * (high - low);
        Cycles {
            latency: interpolate(short.latency, long.latency),
            pipelined: interpolate(short.pipelined, long.pipelined),
        }
    }
}

impl Engine {
    pub fn new(timing: Timing) -> Self {
        let (rings, last_ring, running, load, cycle, progress, next_issue_cycle) = Default::default();
        Self { timing, rings, last_ring, running, load, cycle, progress, next_issue_cycle }
    }

    pub fn time_burst(timing: &Timing, body_len: usize, packets: usize) -> f64 {
        let mut engine = Self::new(timing.clone());
        let ring = engine.open_ring();
        (0..packets).for_each(|_| engine.submit(ring, 0, body_len));
        while engine.step(f64::INFINITY) {}
        engine.cycle
    }

    pub fn open_ring(&mut self) -> usize {
        self.rings.push(Ring::default());
        self.rings.len() - 1
    }

    pub fn submit(&mut self, ring: usize, ticket: u32, body_len: usize) {
        self.rings[ring].pending.push_back((ticket, self.timing.cycles(body_len)));
    }

    pub fn finished(&mut self, ring: usize) -> &mut VecDeque<u32> {
        &mut self.rings[ring].finished
    }

    pub fn run_until(&mut self, cycle: f64) {
        while self.step(cycle) {}
        self.move_to(cycle);
    }

    /// Starts or finishes one job, if that happens before `limit`.
    fn step(&mut self, limit: f64) -> bool {
        let finish_at = |job: &Running| self.cycle + (job.done_at_progress - self.progress) * self.slowdown();
        let finish = self.running.front().map_or(f64::INFINITY, finish_at);
        let mut candidates = (1..=self.rings.len()).map(|step| (self.last_ring + step) % self.rings.len());
        let ring = candidates.find(|&ring| !self.rings[ring].pending.is_empty());
        let start = self.next_issue_cycle.max(self.cycle);
        match ring.filter(|_| self.running.len() < self.timing.lanes && start < finish.min(limit)) {
            Some(ring) => self.start(start, ring),
            None if finish < limit => self.finish(finish),
            None => return false,
        }
        true
    }

    fn start(&mut self, cycle: f64, ring: usize) {
        self.move_to(cycle);
        let (ticket, Cycles { latency, pipelined }) = self.rings[ring].pending.pop_front().expect("the ring has a job");
        let job = Running { ring, ticket, load: pipelined / latency, done_at_progress: self.progress + latency };
        (self.last_ring, self.next_issue_cycle, self.load) =
            (ring, cycle + self.timing.issue_interval, self.load + job.load);
        let index = self.running.partition_point(|other| other.done_at_progress <= job.done_at_progress);
        self.running.insert(index, job);
    }

    fn finish(&mut self, cycle: f64) {
        self.move_to(cycle);
        let job = self.running.pop_front().expect("a job is running");
        self.load -= job.load;
        self.rings[job.ring].finished.push_back(job.ticket);
    }

    fn move_to(&mut self, cycle: f64) {
        self.progress += (cycle - self.cycle) / self.slowdown();
        self.cycle = cycle;
    }

    fn slowdown(&self) -> f64 {
        self.load.max(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_jobs_overlap_and_many_share_pipelines() {
        let by_len = [(100, 1000.0, 10.0), (300, 3000.0, 30.0)];
        let by_len = by_len.map(|(len, latency, pipelined)| (len, Cycles { latency, pipelined })).into();
        let timing = Timing { lanes: 200, issue_interval: 5.0, by_len };
        assert_eq!([1, 11].map(|packets| Engine::time_burst(&timing, 200, packets)), [2000.0, 2050.0]);
        assert!((200_000.0..202_000.0).contains(&Engine::time_burst(&timing, 200, 10_000)));
    }
}
