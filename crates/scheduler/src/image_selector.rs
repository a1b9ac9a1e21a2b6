//! Selects the image that the device should run. It receives the time and the traffic samples, and does no I/O.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

pub struct ImageSelector {
    switch_after: Duration,
    candidates: Vec<Candidate>,
    /// The time of each sample and its byte count for each suite, oldest first.
    samples: VecDeque<(Duration, Vec<u64>)>,
    /// The index of the current image, and the time when it was attached.
    current: Option<(usize, Duration)>,
    /// The times when a working image was recently replaced.
    changes: VecDeque<Duration>,
}

#[derive(Default)]
struct Candidate {
    /// The indices of the supported suites. Empty for an image that carries no tunnel.
    suites: Vec<usize>,
    /// The suites in which the image was measured to be slower than the CPU.
    slower_suites: Vec<usize>,
    better_since: Option<Duration>,
    /// The failures since the image last worked for [`BACKOFF_RESET_INTERVAL`].
    failure_count: u32,
    retry_at: Duration,
}

/// Traffic is averaged over half of `switch_after`, so a shorter burst or pause does not change the image.
const SAMPLES_PER_WINDOW: u32 = 5;
/// A better image must cover this fraction more traffic than the current one.
const MARGIN_DIVISOR: u64 = 4;
/// The smallest gain, in bytes per second, that justifies a load.
const MIN_GAIN: u64 = 10_000;
/// For this many times `switch_after`, each change doubles the delay before the next.
const CHANGE_HISTORY_FACTOR: u32 = 60;
const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF_DOUBLINGS: u32 = 8;
/// An image's failure count is reset after it has worked for this long.
const BACKOFF_RESET_INTERVAL: Duration = Duration::from_secs(60);

impl ImageSelector {
    /// Each element of `images` holds the indices of one image's suites.
    pub fn new(images: impl Iterator<Item = Vec<usize>>, switch_after: Duration) -> Self {
        let candidates = images.map(|suites| Candidate { suites, ..Candidate::default() }).collect();
        Self { switch_after, candidates, samples: VecDeque::new(), current: None, changes: VecDeque::new() }
    }

    pub fn get_sample_interval(&self) -> Duration {
        self.window() / SAMPLES_PER_WINDOW
    }

    /// Records each suite's bytes since the last sample. The caller must keep sampling until
    /// [`is_idle`](Self::is_idle).
    pub fn record_sample(&mut self, now: Duration, bytes: Vec<u64>) {
        let window = self.window();
        self.samples.retain(|&(sampled_at, _)| now - sampled_at < window);
        if bytes.iter().any(|&bytes| bytes > 0) {
            self.samples.push_back((now, bytes));
        }
        for image in 0..self.candidates.len() {
            let (is_better, since) = (self.is_better(image), &mut self.candidates[image].better_since);
            *since = is_better.then(|| since.unwrap_or(now));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.samples.is_empty()
    }

    /// Records whether the current image is faster than the CPU for `suite`.
    pub fn record_measurement(&mut self, suite: usize, is_faster: bool) {
        let Some((image, _)) = self.current else { return };
        let slower_suites = &mut self.candidates[image].slower_suites;
        slower_suites.retain(|&other| other != suite);
        if !is_faster {
            slower_suites.push(suite);
        }
    }

    /// The recent traffic that `image` could process, in bytes per second.
    pub fn compute_coverage(&self, image: usize) -> u64 {
        let Candidate { suites, slower_suites, .. } = &self.candidates[image];
        let offloaded = suites.iter().filter(|suite| !slower_suites.contains(suite));
        let bytes: u64 = offloaded.flat_map(|&suite| self.samples.iter().map(move |(_, bytes)| bytes[suite])).sum();
        (bytes as f64 / self.window().as_secs_f64()) as u64
    }

    /// The images that may be loaded now, best first.
    pub fn rank_images(&self, now: Duration) -> Vec<usize> {
        let mut ranking: Vec<_> =
            self.list_usable_images().filter(|&image| self.candidates[image].retry_at <= now).collect();
        ranking.sort_by_key(|&image| Reverse(self.compute_coverage(image)));
        ranking
    }

    /// The earliest time when the ranking is not empty.
    pub fn get_earliest_retry(&self) -> Duration {
        self.list_usable_images().map(|image| self.candidates[image].retry_at).min().unwrap_or_default()
    }

    /// Returns the first image of the ranking, if it has been better than the current one for long enough.
    pub fn find_better_image(&self, now: Duration) -> Option<usize> {
        let recent = self.changes.iter().filter(|&&changed| self.is_recent_change(changed, now)).count() as u32;
        let wait = self.switch_after * (1 << recent.min(MAX_BACKOFF_DOUBLINGS));
        let best = self.rank_images(now).first().copied();
        best.filter(|&image| self.candidates[image].better_since.is_some_and(|since| now - since >= wait))
    }

    pub fn current(&self) -> Option<usize> {
        self.current.map(|(image, _)| image)
    }

    pub fn set_current(&mut self, image: usize, now: Duration) {
        self.current = Some((image, now));
    }

    /// Records that a better image replaces the current one.
    pub fn record_replacement(&mut self, now: Duration) {
        self.clear_current(now);
        while self.changes.front().is_some_and(|&changed| !self.is_recent_change(changed, now)) {
            self.changes.pop_front();
        }
        self.changes.push_back(now);
    }

    /// Records a failure of `image`, which is the current image or one that was being loaded.
    pub fn fail(&mut self, image: usize, now: Duration) {
        if self.current() == Some(image) {
            self.clear_current(now);
        }
        let candidate = &mut self.candidates[image];
        candidate.retry_at = now + INITIAL_BACKOFF * (1 << candidate.failure_count.min(MAX_BACKOFF_DOUBLINGS));
        candidate.failure_count = candidate.failure_count.saturating_add(1);
    }

    fn clear_current(&mut self, now: Duration) {
        if let Some((image, _)) = self.current.take().filter(|&(_, since)| now - since >= BACKOFF_RESET_INTERVAL) {
            self.candidates[image].failure_count = 0;
        }
        for candidate in &mut self.candidates {
            candidate.better_since = None;
        }
    }

    /// Whether `image` covers more traffic by the margin, or is earlier in the library and covers no less. Otherwise
    /// the current image remains.
    fn is_better(&self, image: usize) -> bool {
        let Some(current) = self.current() else { return false };
        let (candidate_coverage, current_coverage) = (self.compute_coverage(image), self.compute_coverage(current));
        candidate_coverage >= current_coverage + (current_coverage / MARGIN_DIVISOR).max(MIN_GAIN)
            || (image < current && candidate_coverage >= current_coverage.max(MIN_GAIN))
    }

    fn list_usable_images(&self) -> impl Iterator<Item = usize> {
        (0..self.candidates.len()).filter(|&image| !self.candidates[image].suites.is_empty())
    }

    fn is_recent_change(&self, changed: Duration, now: Duration) -> bool {
        now - changed < self.switch_after * CHANGE_HISTORY_FACTOR
    }

    fn window(&self) -> Duration {
        self.switch_after / 2
    }
}

#[cfg(test)]
mod tests;
