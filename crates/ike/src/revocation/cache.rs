//! The CRLs fetched from distribution points, and when to fetch each again.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use sprat_pki::{CrlSource, FetchedCrl, RevocationCheck};

/// Bounded by `MAX_ENTRIES` and `MAX_BYTES`. An entry that is in use is never evicted.
#[derive(Default)]
pub struct CrlCache {
    entries: HashMap<CrlSource, CrlEntry>,
    /// An entry is in use if its `generation` equals this.
    generation: u64,
}

struct CrlEntry {
    crl: Option<FetchedCrl>,
    /// Why the last fetch gave no current CRL.
    error: Option<String>,
    is_fetching: bool,
    fetch_at: Instant,
    retry_delay: Duration,
    generation: u64,
}

pub const MAX_ENTRIES: usize = 4096;
const MAX_BYTES: usize = 64 << 20;
/// A CA may publish a revocation long before the previous CRL's `nextUpdate`.
pub const MAX_REFRESH_INTERVAL: Duration = Duration::from_secs(3600);
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);

impl CrlCache {
    /// Makes every entry evictable until it is passed to [`retain_source`](Self::retain_source) again.
    pub fn release_entries(&mut self) {
        self.generation += 1;
    }

    /// Marks the entry of `source` as in use, if there is one.
    pub fn retain_source(&mut self, source: &CrlSource) {
        if let Some(entry) = self.entries.get_mut(source) {
            entry.generation = self.generation;
        }
    }

    /// Marks the entry of `source` as in use, and creates it if the cache has capacity.
    pub fn insert_source(&mut self, now: Instant, source: &CrlSource) {
        if !self.entries.contains_key(source) && (self.entries.len() < MAX_ENTRIES || self.evict_entry()) {
            let entry = CrlEntry {
                crl: None,
                error: None,
                is_fetching: false,
                fetch_at: now,
                retry_delay: MIN_FETCH_INTERVAL,
                generation: self.generation,
            };
            self.entries.insert(source.clone(), entry);
        }
        self.retain_source(source);
    }

    /// When `source` is next due. `None` while it is being fetched, or if it has no entry.
    pub fn get_fetch_time(&self, source: &CrlSource) -> Option<Instant> {
        self.entries.get(source).filter(|entry| !entry.is_fetching).map(|entry| entry.fetch_at)
    }

    /// Returns whether the caller must request the fetch, because none is in progress.
    pub fn start_fetch(&mut self, source: &CrlSource) -> bool {
        self.entries.get_mut(source).is_some_and(|entry| !std::mem::replace(&mut entry.is_fetching, true))
    }

    /// Makes `source` due at `now`.
    pub fn expire_source(&mut self, now: Instant, source: &CrlSource) {
        if let Some(entry) = self.entries.get_mut(source) {
            entry.fetch_at = now;
        }
    }

    /// Restarts the backoff of a source that has failed.
    pub fn reset_backoff(&mut self, now: Instant, source: &CrlSource) {
        if let Some(entry) = self.entries.get_mut(source).filter(|entry| entry.error.is_some()) {
            (entry.fetch_at, entry.retry_delay) = (entry.fetch_at.min(now + MIN_FETCH_INTERVAL), MIN_FETCH_INTERVAL);
        }
    }

    /// Stores the result of a fetch, and schedules the next. `date` is the wall-clock time at `now`.
    pub fn complete_fetch(
        &mut self,
        now: Instant,
        date: SystemTime,
        source: &CrlSource,
        result: Result<FetchedCrl, String>,
    ) {
        let remaining_validity = result.and_then(|crl| self.store_crl(date, source, crl));
        let Some(entry) = self.entries.get_mut(source) else { return };
        let delay = match remaining_validity {
            Ok(remaining) => {
                (entry.error, entry.retry_delay) = (None, MIN_FETCH_INTERVAL);
                (remaining / 2).clamp(MIN_FETCH_INTERVAL, MAX_REFRESH_INTERVAL)
            }
            Err(cause) => {
                let delay = entry.retry_delay;
                (entry.error, entry.retry_delay) = (Some(cause), MAX_RETRY_DELAY.min(delay * 2));
                delay
            }
        };
        (entry.is_fetching, entry.fetch_at) = (false, now + delay);
    }

    /// Decides by the newest CRL of any source, even an expired one.
    pub fn is_revoked(&self, check: &RevocationCheck) -> bool {
        self.find_newest_crl(check).is_some_and(|crl| crl.is_revoked(&check.certificate))
    }

    /// The sources that a handshake waits for: those that are due and have not failed, and also those that have failed
    /// if no source has a CRL from its last fetch.
    pub fn list_required_sources(&self, now: Instant, check: &RevocationCheck) -> Vec<CrlSource> {
        let mut entries = check.sources.iter().filter_map(|source| self.entries.get(source));
        let has_working_source = entries.any(|entry| entry.crl.is_some() && entry.error.is_none());
        let is_required =
            |entry: &CrlEntry| if entry.error.is_some() { !has_working_source } else { entry.fetch_at <= now };
        check.sources.iter().filter(|source| self.entries.get(source).is_some_and(is_required)).cloned().collect()
    }

    /// `None` if the last fetch from any one source gave a current CRL.
    pub fn format_warning(&self, check: &RevocationCheck) -> Option<String> {
        let mut causes = Vec::new();
        for source in &check.sources {
            let cause = match self.entries.get(source) {
                Some(CrlEntry { error: Some(error), .. }) => error,
                Some(CrlEntry { crl: Some(_), .. }) => return None,
                Some(_) => "the fetch has not finished",
                None => "the CRL cache is full",
            };
            causes.push(format!("cannot fetch a current CRL from {source}: {cause}"));
        }
        let effect = match self.find_newest_crl(check) {
            Some(_) => "is checked only against a cached CRL",
            None => "is not checked",
        };
        let (cause, fix) = match causes.is_empty() {
            true => (check.describe_unsupported_points(), "set crl"),
            false => (causes.join(", and "), "check the CRL server and the route to it, or set crl"),
        };
        Some(format!("revocation by {} {effect}: {cause}; {fix}", check.issuer()))
    }

    fn find_newest_crl(&self, check: &RevocationCheck) -> Option<&FetchedCrl> {
        let crls = check.sources.iter().filter_map(|source| self.entries.get(source)?.crl.as_ref());
        crls.reduce(|newest, crl| if newest.is_older_than(crl) { crl } else { newest })
    }

    /// Returns the time until the CRL's `nextUpdate`. An expired CRL is stored too, since it still revokes.
    fn store_crl(&mut self, date: SystemTime, source: &CrlSource, crl: FetchedCrl) -> Result<Duration, String> {
        let cached = self.entries.get(source).and_then(|entry| entry.crl.as_ref());
        if cached.is_some_and(|cached| crl.is_older_than(cached)) {
            return Err("the server's CRL is older than the cached one".into());
        }
        let replaced_bytes = cached.map_or(0, FetchedCrl::estimate_bytes);
        while self.count_bytes() - replaced_bytes + crl.estimate_bytes() > MAX_BYTES {
            if !self.evict_entry() {
                return Err(format!("the CRL cache would exceed {} MiB", MAX_BYTES >> 20));
            }
        }
        let remaining = crl.next_update().duration_since(date);
        let remaining = remaining.map_err(|_| format!("the server's CRL expired at {}", crl.format_next_update()));
        if let Some(entry) = self.entries.get_mut(source) {
            entry.crl = Some(crl);
        }
        remaining
    }

    fn count_bytes(&self) -> usize {
        self.entries.values().flat_map(|entry| &entry.crl).map(FetchedCrl::estimate_bytes).sum()
    }

    /// Removes the least recently used entry. Returns false if all are in use.
    fn evict_entry(&mut self) -> bool {
        let unused = self.entries.iter().filter(|(_, entry)| entry.generation < self.generation && !entry.is_fetching);
        let victim = unused.min_by_key(|(_, entry)| entry.generation).map(|(source, _)| source.clone());
        victim.is_some_and(|source| self.entries.remove(&source).is_some())
    }
}
