//! Tunnels with manual keys. Their keys outlive the daemon, so their sequence numbers must too.
//!
//! In both directions a sequence number is reserved on disk before it is used: no packet above the stored number is
//! sent or delivered.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use sprat_config::{ManualSa, Remote, Tunnel};
use sprat_crypto::Keys;
use sprat_datapath::{SaEvent, SaPair};
use sprat_ike::Encapsulation;
use sprat_ipsec::{InboundSa, OutboundSa, Reservation, SMALL_BLOCK_BYTE_LIMIT, Sa, Selectors};
use sprat_packet_io::socket::Destination;
use sprat_privsep::MonitorClient;
use sprat_privsep::runtime::sleep_until;
use sprat_privsep::state::{KeyUsage, ManualState};

use super::lookahead::LookaheadEstimator;
use super::peer_resolver::{PeerResolver, ResolveResult, ResolvedPath};
use super::sa_manager::SaManager;
use super::sequence_store::SequenceStore;

pub struct ManualKeying {
    store: SequenceStore,
    /// `None` while there is no traffic, no inbound reservation to shrink and no failed write to repeat.
    next_write_at: Option<Instant>,
    save_error: Option<String>,
    tunnels: BTreeMap<usize, ManualTunnel>,
}

struct ManualTunnel {
    name: String,
    outbound: SequenceRecord,
    inbound: SequenceRecord,
    /// The SA pair, or the reason why the peer cannot be reached yet.
    pair: Result<Arc<SaPair>, String>,
    logged_warning: Option<&'static str>,
    has_logged_replay_warning: bool,
    lookahead: LookaheadEstimator,
    /// The limits that take effect when the write in progress succeeds.
    pending_limits: Option<SequenceLimits>,
}

struct SequenceLimits {
    outbound: u64,
    inbound: Reservation,
}

/// The result of [`ManualKeying::wait_for_event`].
pub enum ManualEvent {
    WriteDue,
    WriteEnded(Result<()>),
}

#[derive(Clone, Copy)]
enum WriteKind {
    /// Reserves sequence numbers ahead of their use, given the duration of the last write.
    Reserve(Duration),
    /// Stores exactly the numbers used. The workers have stopped.
    Final,
}

/// One direction's key in the state file, and the usage stored there when its tunnel was added.
struct SequenceRecord {
    fingerprint: String,
    start: KeyUsage,
}

/// How far ahead outbound sequence numbers are reserved on disk. It exceeds what a tunnel sends between two writes, and
/// a crash wastes this many.
const OUTBOUND_RESERVATION: u64 = 1 << 21;
/// The interval between writes under traffic, unless an inbound reservation is due earlier.
const WRITE_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(1);

impl ManualKeying {
    pub fn new(monitor: MonitorClient) -> Self {
        Self { store: SequenceStore::new(monitor), next_write_at: None, save_error: None, tunnels: BTreeMap::new() }
    }

    /// Call this before the tunnels are [added](Self::add). It fails unless their state can be read and written.
    pub async fn prepare(&mut self, mut tunnels: impl Iterator<Item = &Tunnel>) -> Result<()> {
        if !tunnels.any(|tunnel| tunnel.manual_keys().is_some()) {
            return Ok(());
        }
        self.drain_write().await;
        self.store.open_file().await
    }

    /// Skips the tunnels that use IKE, as `remove` does.
    pub async fn add(
        &mut self,
        tunnels: impl Iterator<Item = usize>,
        sa_manager: &mut SaManager,
        peer_resolver: &mut PeerResolver,
    ) {
        let mut at_addresses = Vec::new();
        for index in tunnels {
            let config = peer_resolver.tunnel(index);
            let Some(keys) = config.manual_keys() else { continue };
            let tunnel = ManualTunnel {
                name: config.name.clone(),
                outbound: SequenceRecord::open(&self.store.state.outbound, &keys.outbound),
                inbound: SequenceRecord::open(&self.store.state.inbound, &keys.inbound),
                pair: Err(format!("looking up {}", config.remote)),
                logged_warning: None,
                has_logged_replay_warning: false,
                lookahead: LookaheadEstimator::new(Instant::now()),
                pending_limits: None,
            };
            self.tunnels.insert(index, tunnel);
            match config.remote {
                // A slow resolver must not delay the other tunnels.
                Remote::Name(_) => peer_resolver.resolve_after(index, Duration::ZERO),
                _ => at_addresses.push(index),
            }
        }
        self.handle_resolve_results(peer_resolver.resolve_now(at_addresses).await, sa_manager, peer_resolver).await;
    }

    /// Closes the pair, which the workers may still hold, so that a tunnel with the same keys continues from exact
    /// numbers.
    pub fn remove(&mut self, index: usize, sa_manager: &mut SaManager) {
        let Some(ManualTunnel { pair: Ok(pair), outbound, inbound, .. }) = self.tunnels.remove(&index) else { return };
        outbound.record(&mut self.store.state.outbound, &pair.outbound.sa, pair.outbound.close());
        inbound.record(&mut self.store.state.inbound, &pair.inbound.sa, pair.inbound.close());
        sa_manager.remove(pair.spi());
    }

    /// Refreshes the pairs after they have moved to another backend.
    pub fn refresh_pairs(&mut self, sa_manager: &SaManager) {
        for pair in self.tunnels.values_mut().flat_map(|tunnel| &mut tunnel.pair) {
            *pair = sa_manager.get(pair.spi()).expect("every pair was moved to the new backend");
        }
    }

    pub fn has(&self, tunnel: usize) -> bool {
        self.tunnels.contains_key(&tunnel)
    }

    pub async fn handle_resolve_results(
        &mut self,
        results: Vec<(usize, ResolveResult)>,
        sa_manager: &mut SaManager,
        peer_resolver: &mut PeerResolver,
    ) {
        let mut has_new_pair = false;
        for (index, found) in results {
            if let Some(tunnel) = self.tunnels.get_mut(&index) {
                tunnel.install(index, found, sa_manager, peer_resolver).await;
                has_new_pair |= tunnel.pair.is_ok();
            }
        }
        if has_new_pair {
            self.flush_state().await;
        }
    }

    /// Re-enables a tunnel. Its pair continues from its sequence numbers.
    pub fn reopen(&self, index: usize, sa_manager: &mut SaManager) {
        if let Some(ManualTunnel { pair: Ok(pair), .. }) = self.tunnels.get(&index) {
            sa_manager.add_to_sad(pair);
            sa_manager.set_sending(pair.spi(), true);
        }
    }

    /// Follows a NAT's new port. The address always comes from the config.
    pub fn report_peer_address(&self, pair: &SaPair, remote: SocketAddr) {
        let known = **pair.destination.load();
        if self.has(pair.tunnel) && known.in_udp && known.remote.ip() == remote.ip() {
            pair.destination.store(Destination { remote, ..known }.into());
        }
    }

    /// Writes the state, and returns once the new reservations are in effect or the write has failed.
    pub async fn flush_state(&mut self) {
        self.drain_write().await;
        self.start_write();
        self.drain_write().await;
    }

    /// Schedules a write within `WRITE_INTERVAL` of the last one.
    pub fn schedule_write(&mut self) {
        if !self.tunnels.is_empty() {
            self.next_write_at.get_or_insert(self.store.write_started_at() + WRITE_INTERVAL);
        }
    }

    /// Starts a write if an inbound reservation is due. After a failed write, only `next_write_at` starts the next.
    pub fn renew_due_reservations(&mut self) {
        if !self.store.is_writing() && self.save_error.is_none() && self.is_any_reservation_due() {
            self.start_write();
        }
    }

    /// Cancel-safe. The result goes to [`handle_event`](Self::handle_event).
    pub async fn wait_for_event(&mut self) -> ManualEvent {
        if let Some(result) = self.store.wait_for_write().await {
            return ManualEvent::WriteEnded(result);
        }
        sleep_until(self.next_write_at).await;
        ManualEvent::WriteDue
    }

    /// Starts or completes a write.
    pub fn handle_event(&mut self, event: ManualEvent) {
        match event {
            ManualEvent::WriteDue => self.start_write(),
            ManualEvent::WriteEnded(result) => self.complete_write(result),
        }
    }

    /// Stores the exact sequence numbers, which releases the unused reservation. The workers must have stopped.
    pub async fn finish(&mut self) -> Result<()> {
        self.drain_write().await;
        for tunnel in self.tunnels.values_mut() {
            tunnel.record_limits(&mut self.store.state, WriteKind::Final);
        }
        self.store.start_write();
        self.store.wait_for_write().await.unwrap_or(Ok(()))
    }

    pub fn get_error(&self, tunnel: usize) -> Option<String> {
        match &self.tunnels.get(&tunnel)?.pair {
            Err(unreachable) => Some(unreachable.clone()),
            Ok(pair) if pair.outbound.last_sequence_number() == pair.outbound.sa.max_sequence_number() => {
                Some("the outbound key has used all its sequence numbers; give both ends new keys".into())
            }
            Ok(_) => self.save_error.clone(),
        }
    }

    /// Empty for a tunnel that uses IKE.
    pub fn list_warnings(&self, tunnel: usize) -> Vec<String> {
        let Some(tunnel) = self.tunnels.get(&tunnel) else { return Vec::new() };
        tunnel.get_lifetime_warning().map(String::from).into_iter().chain(tunnel.format_replay_warning()).collect()
    }

    fn is_any_reservation_due(&self) -> bool {
        self.tunnels.values().flat_map(|tunnel| &tunnel.pair).any(|pair| pair.inbound.lock().is_reservation_due())
    }

    async fn drain_write(&mut self) {
        if let Some(result) = self.store.wait_for_write().await {
            self.complete_write(result);
        }
    }

    fn start_write(&mut self) {
        let (kind, mut has_lookahead) = (WriteKind::Reserve(self.store.write_duration()), false);
        for tunnel in self.tunnels.values_mut() {
            has_lookahead |= tunnel.record_limits(&mut self.store.state, kind) > 0;
        }
        self.next_write_at = has_lookahead.then(|| Instant::now() + WRITE_INTERVAL);
        self.store.start_write();
        if !self.store.is_writing() {
            self.complete_write(Ok(()));
        }
    }

    fn complete_write(&mut self, result: Result<()>) {
        for tunnel in self.tunnels.values_mut() {
            tunnel.log_warnings();
            if let (Some(limits), Ok(pair), Ok(())) = (tunnel.pending_limits.take(), &tunnel.pair, &result) {
                pair.outbound.set_sequence_limit(limits.outbound);
                pair.inbound.lock().set_reservation(limits.inbound);
                pair.clear_event_flag(SaEvent::ReservationDue);
            }
        }
        let error = result.err().map(|error| format!("{error:#}; traffic will stop until it can be written"));
        if let (None, Some(error)) = (&self.save_error, &error) {
            tracing::error!("{error}");
        }
        self.save_error = error;
        // The event flags were cleared first, so a packet is either seen here or sets its flag again.
        if self.save_error.is_some() {
            self.next_write_at = Some(Instant::now() + WRITE_INTERVAL);
        } else if self.is_any_reservation_due() {
            self.next_write_at = Some(Instant::now());
        }
    }
}

impl ManualTunnel {
    /// Puts both directions' next limits in `state` and in `pending_limits`. Returns the inbound lookahead.
    fn record_limits(&mut self, state: &mut ManualState, kind: WriteKind) -> u64 {
        let Ok(pair) = &self.pair else { return 0 };
        let mut receiving = pair.inbound.lock();
        let (reserve, lookahead) = match kind {
            WriteKind::Reserve(write_duration) => (
                OUTBOUND_RESERVATION,
                self.lookahead.update_lookahead(Instant::now(), pair.inbound.sa.packets(), write_duration),
            ),
            WriteKind::Final => (0, 0),
        };
        let limit = (receiving.highest_seen() + lookahead).min(pair.inbound.sa.max_sequence_number());
        let inbound = Reservation { limit, renewal_threshold: receiving.highest_seen() + lookahead / 2 };
        // A smaller reservation applies before it is stored, under the lock that `highest_seen` was read under.
        if receiving.reservation().is_some_and(|current| limit < current.limit) {
            receiving.set_reservation(inbound);
        }
        drop(receiving);
        let outbound = (pair.outbound.last_sequence_number() + reserve).min(pair.outbound.sa.max_sequence_number());
        self.outbound.record(&mut state.outbound, &pair.outbound.sa, outbound);
        self.inbound.record(&mut state.inbound, &pair.inbound.sa, limit);
        self.pending_limits = Some(SequenceLimits { outbound, inbound });
        lookahead
    }

    /// Returns a warning for an SA that has rejected packets as replays, and accepted none, since it was installed.
    fn format_replay_warning(&self) -> Option<String> {
        let pair = self.pair.as_ref().ok().filter(|pair| pair.inbound.sa.packets() == 0)?;
        let (sequence, stored) = (pair.initial_replay_sequence.load(Relaxed), u64::from(self.inbound.start.sequence));
        (1..=stored).contains(&sequence).then(|| {
            format!(
                "inbound packets are dropped as replays: the last had sequence number {sequence}, and numbers up to \
                 {stored} were used or reserved before this start, so traffic resumes after {} more packets from \
                 the peer; to resume at once, set a new inbound SPI or key at both ends",
                stored - sequence
            )
        })
    }

    fn log_warnings(&mut self) {
        if let Some(warning) = self.get_lifetime_warning()
            && self.logged_warning.replace(warning) != Some(warning)
        {
            tracing::warn!(tunnel = self.name, "{warning}");
        }
        if !self.has_logged_replay_warning
            && let Some(warning) = self.format_replay_warning()
        {
            self.has_logged_replay_warning = true;
            tracing::warn!(tunnel = self.name, "{warning}");
        }
    }

    async fn install(
        &mut self,
        index: usize,
        found: ResolveResult,
        sa_manager: &mut SaManager,
        peer_resolver: &mut PeerResolver,
    ) {
        self.pair = match found.and_then(|resolved| {
            Ok((self.build_pair(index, peer_resolver.tunnel(index), resolved, sa_manager)?, resolved))
        }) {
            Ok(((pair, keys), (path, _))) => {
                let pair = sa_manager.insert(pair, keys, Some(path)).await;
                sa_manager.set_sending(pair.spi(), true);
                if !sa_manager.table().sad.get_sending_pairs(index).is_empty() {
                    tracing::info!(tunnel = self.name, "up, with manual keys");
                }
                Ok(pair)
            }
            Err(cause) => {
                if self.pair.as_ref().err() != Some(&cause) {
                    tracing::warn!(tunnel = self.name, "{cause}");
                }
                peer_resolver.resolve_after(index, RETRY_DELAY);
                Err(cause)
            }
        };
    }

    fn build_pair(
        &self,
        index: usize,
        tunnel: &Tunnel,
        resolved: ResolvedPath,
        sa_manager: &SaManager,
    ) -> Result<(SaPair, [Keys; 2]), String> {
        let (manual, (path, remote)) = (tunnel.manual_keys().expect("only manual tunnels are listed here"), resolved);
        let keys = [manual.outbound.keys.clone(), manual.inbound.keys.clone()];
        let [outbound, inbound] =
            sa_manager.installed().install(manual.suite, &keys).map_err(|error| error.to_string())?;
        let in_udp = tunnel.encapsulation == Encapsulation::Udp;
        let pair = SaPair::new(
            sa_manager.get_binding(index),
            OutboundSa::resume(
                Sa::manual(manual.outbound.spi, manual.suite, outbound),
                self.outbound.start.sequence.into(),
            ),
            InboundSa::resume(
                Sa::manual(manual.inbound.spi, manual.suite, inbound),
                self.inbound.start.sequence.into(),
            ),
            Selectors::from_subnets(&tunnel.local_subnets, &tunnel.remote_subnets),
            Destination { local: path.local, remote: (remote, sprat_ike::NAT_PORT).into(), in_udp },
        );
        Ok((pair, keys))
    }

    fn get_lifetime_warning(&self) -> Option<&'static str> {
        let pair = self.pair.as_ref().ok()?;
        let bytes = self.outbound.bytes(&pair.outbound.sa).max(self.inbound.bytes(&pair.inbound.sa));
        if pair.outbound.sa.suite.cipher().is_legacy() && bytes > SMALL_BLOCK_BYTE_LIMIT {
            Some(
                "a manual key with 64-bit blocks has protected over 1 GB, so its traffic may leak; give both ends new keys",
            )
        } else if pair.outbound.is_soft_expired() || pair.inbound.lock().is_soft_expired() {
            Some("a manual key has used over half of its sequence numbers; give both ends new keys before they run out")
        } else {
            None
        }
    }
}

impl SequenceRecord {
    fn open(entries: &BTreeMap<String, KeyUsage>, sa: &ManualSa) -> Self {
        let fingerprint = sprat_config::fingerprint(sa);
        Self { start: entries.get(&fingerprint).copied().unwrap_or_default(), fingerprint }
    }

    fn bytes(&self, sa: &Sa) -> u64 {
        self.start.bytes.saturating_add(sa.bytes())
    }

    fn record(&self, entries: &mut BTreeMap<String, KeyUsage>, sa: &Sa, sequence: u64) {
        entries.insert(
            self.fingerprint.clone(),
            KeyUsage { spi: sa.spi, sequence: sequence as u32, bytes: self.bytes(sa) },
        );
    }
}
