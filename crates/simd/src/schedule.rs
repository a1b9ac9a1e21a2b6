//! Assigns jobs to lanes over time.
//!
//! The jobs are concatenated, and the sequence is split into one equal part for each lane (McNaughton's rule). No lane
//! is idle while another has queued work: 65 equal packets in 64 lanes take 1/64 longer than 64 packets, not twice as
//! long. A job that is split starts in the later lane and finishes in the earlier one, and never runs in both at once.

use arrayvec::ArrayVec;

/// The maximum number of jobs in one kernel call.
pub const MAX_JOBS: usize = 256;
pub const MAX_LANES: usize = 64;

pub struct Schedule {
    /// The number of steps that each job runs in a lane. The caller runs any remaining steps afterwards.
    lens: ArrayVec<u32, MAX_JOBS>,
    end: u32,
    now: u32,
    /// For each lane, its current job and the step at which it leaves that job.
    jobs: [u16; MAX_LANES],
    until: [u32; MAX_LANES],
    /// Bit masks of lanes.
    busy: u64,
    ending: u64,
}

/// A run of steps during which no lane changes its job. The other fields are bit masks of lanes.
pub struct Interval {
    pub steps: usize,
    pub busy: u64,
    pub starting: u64,
    pub ending: u64,
}

impl Schedule {
    /// Assumes that one step of all lanes costs as much as `min_batch_size` steps of a single job. Returns `None` if
    /// the lanes would be slower.
    #[inline(always)]
    pub fn new(lens: impl Iterator<Item = usize>, lanes: usize, min_batch_size: usize) -> Option<Self> {
        let mut lens: ArrayVec<u32, MAX_JOBS> = lens.map(|len| len as u32).collect();
        let end = compute_duration(&lens, lanes, min_batch_size)?;
        let (mut jobs, mut until, mut lane, mut total_steps) = ([0; MAX_LANES], [u32::MAX; MAX_LANES], 0, 0);
        for (job, len) in lens.iter_mut().enumerate() {
            *len = end.min(*len);
            total_steps += *len;
            if total_steps > lane as u32 * end {
                (jobs[lane], until[lane]) = (job as u16, total_steps - lane as u32 * end);
                lane += 1;
            }
        }
        let schedule = Self { lens, end, now: 0, jobs, until, busy: make_lane_mask(0..lane), ending: 0 };
        (total_steps as usize >= min_batch_size * end as usize).then_some(schedule)
    }

    /// The job of a busy lane in the current interval.
    #[inline(always)]
    pub fn job(&self, lane: usize) -> usize {
        self.jobs[lane].into()
    }

    #[inline(always)]
    pub fn next_interval(&mut self) -> Option<Interval> {
        if self.now == self.end {
            return None;
        }
        for lane in iter_lanes(self.ending) {
            match (self.job(lane) + 1..self.lens.len()).find(|&job| self.lens[job] > 0) {
                Some(job) => {
                    (self.jobs[lane], self.until[lane]) = (job as u16, self.end.min(self.now + self.lens[job]))
                }
                None => (self.busy, self.until[lane]) = (self.busy & !(1 << lane), u32::MAX),
            }
        }
        let starting = if self.now == 0 { self.busy } else { self.ending & self.busy };
        let next = self.until.iter().copied().fold(self.end, u32::min);
        self.ending = self.until.iter().enumerate().fold(0, |mask, (lane, &at)| mask | u64::from(at == next) << lane);
        let steps = (next - std::mem::replace(&mut self.now, next)) as usize;
        Some(Interval { steps, busy: self.busy, starting, ending: self.ending })
    }
}

/// Returns the number of steps that the lanes run: the total work divided evenly, extended while at least
/// `min_batch_size` jobs remain.
fn compute_duration(lens: &ArrayVec<u32, MAX_JOBS>, lanes: usize, min_batch_size: usize) -> Option<u32> {
    let even = lens.iter().sum::<u32>().div_ceil(lanes as u32);
    let mut longer: ArrayVec<u32, MAX_JOBS> = lens.iter().copied().filter(|&len| len > even).collect();
    let index = longer.len().checked_sub(min_batch_size);
    Some(index.map_or(even, |index| *longer.select_nth_unstable(index).1)).filter(|&steps| steps > 0)
}

/// Returns the bit mask of `lanes`, which must not be empty.
#[inline(always)]
pub fn make_lane_mask(lanes: std::ops::Range<usize>) -> u64 {
    u64::MAX >> (MAX_LANES - lanes.len()) << lanes.start
}

#[inline(always)]
pub fn iter_lanes(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.lowest_one().map(|index| index as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Runs a schedule, and checks that no job is in two lanes at once. Returns the total steps and those of each job.
    fn run_schedule(mut schedule: Schedule) -> (usize, Vec<usize>) {
        let (mut steps, mut done) = (0, vec![0; schedule.lens.len()]);
        while let Some(interval) = schedule.next_interval() {
            let jobs: Vec<_> = iter_lanes(interval.busy).map(|lane| schedule.job(lane)).collect();
            assert!(jobs.is_sorted_by(|a, b| a < b));
            for &job in &jobs {
                done[job] += interval.steps;
            }
            steps += interval.steps;
        }
        (steps, done)
    }

    #[test]
    fn schedule_completes_every_job_in_minimum_steps() {
        let mut rng = StdRng::seed_from_u64(1959);
        for _ in 0..2000 {
            let (lanes, max_len) = (rng.random_range(1..=MAX_LANES), rng.random_range(1..200));
            let job_count = rng.random_range(0..MAX_JOBS);
            let lens: Vec<usize> = (0..job_count).map(|_| rng.random_range(0..max_len)).chain([1]).collect();
            let min_steps = lens.iter().sum::<usize>().div_ceil(lanes).max(*lens.iter().max().unwrap());
            assert_eq!(run_schedule(Schedule::new(lens.iter().copied(), lanes, 1).unwrap()), (min_steps, lens));
        }
    }

    #[test]
    fn steps_below_min_batch_size_are_not_scheduled() {
        assert!(Schedule::new([20, 20, 20].into_iter(), 16, 4).is_none());
        let schedule = Schedule::new([140, 20, 20, 20, 2].into_iter(), 16, 4).unwrap();
        assert_eq!(run_schedule(schedule), (20, vec![20, 20, 20, 20, 2]));
    }
}
