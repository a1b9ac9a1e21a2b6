//! The half-open IKE SAs, and the admission of IKE_SA_INIT requests from unauthenticated initiators: cookies (RFC 7296
//! section 2.6), retransmission detection and eviction.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use rand::RngExt;
use rand::rngs::StdRng;
use sprat_crypto::Hash;
use sprat_crypto::Secret;

use crate::context::Context;
use crate::event::{Discard, Transmit};
use crate::revocation::RevocationChecker;
use crate::services::Services;
use crate::types::{EventSerial, IkeSpi, Path};
use crate::v2::exchange::sa_init::{SaInitRejection, make_sa_init_header};
use crate::v2::handshake::{Established, Progress, Responder};
use crate::v2::wire::{Header, Message, Notify, NotifyKind, PayloadError, Payloads, frame_message};

pub struct HalfOpenTable {
    by_spi: HashMap<IkeSpi, HalfOpenEntry>,
    by_fingerprint: HashMap<Vec<u8>, IkeSpi>,
    by_age: BTreeMap<EventSerial, IkeSpi>,
    by_address_and_age: BTreeMap<(IpAddr, EventSerial), IkeSpi>,
    /// The key of cookies and fingerprints.
    secret: Secret,
    created_at: Instant,
    cookies_required_until: Instant,
}

struct HalfOpenEntry {
    responder: Responder,
    /// A MAC of the IKE_SA_INIT request and its source, by which a retransmission is recognized.
    fingerprint: Vec<u8>,
}

pub const MAX_HALF_OPEN: usize = 1024;
/// With this many half-open SAs, an initiator must return a cookie to show that it receives at its address.
pub const COOKIE_THRESHOLD: usize = 64;
/// Without this, a request could be rejected and its retransmission accepted, and AUTH would cover the wrong request.
const MIN_COOKIE_DURATION: Duration = Duration::from_secs(10);
const COOKIE_PERIOD_SECS: u64 = 60;
/// Bounds memory, because each half-open SA stores its request.
const MAX_REQUEST_LEN: usize = 8192;

impl HalfOpenTable {
    pub fn new(now: Instant, rng: &mut StdRng) -> Self {
        Self {
            by_spi: HashMap::new(),
            by_fingerprint: HashMap::new(),
            by_age: BTreeMap::new(),
            by_address_and_age: BTreeMap::new(),
            secret: rng.random::<[u8; 32]>()[..].into(),
            created_at: now,
            cookies_required_until: now,
        }
    }

    pub fn handle_sa_init_request(
        &mut self,
        context: &mut Context,
        crls: &mut RevocationChecker,
        path: Path,
        message: &Message,
    ) -> Result<(), Discard> {
        let (header, address) = (&message.header, path.remote.ip());
        if *header != make_sa_init_header(header.initiator_spi) || message.bytes.len() > MAX_REQUEST_LEN {
            return Err(Discard::Malformed);
        }
        if !context.tunnels.peers.accepts_address(address) {
            return Err(Discard::Unexpected);
        }
        let fingerprint = self.compute_fingerprint(path.remote, message.bytes);
        if let Some(responder) = self.by_fingerprint.get(&fingerprint).and_then(|spi| self.get(*spi)) {
            return send_rate_limited(context.services, frame_message(path, responder.get_sa_init_response()));
        }
        let request = match message.parse_unprotected() {
            Ok(request) => request,
            Err(PayloadError::Malformed) => return Err(Discard::Malformed),
            Err(error) => {
                // The request is counted as malformed even if the reply is rate limited.
                let _ = send_rejection(context, path, header, error.to_notify());
                return Err(Discard::Malformed);
            }
        };
        let (peer_nonce, _) = request.find_nonce().zip(request.find_key_exchange()).ok_or(Discard::Malformed)?;
        if let Some(cookie) = self.find_missing_cookie(context.services.now, address, header, &request) {
            return send_rejection(context, path, header, NotifyKind::COOKIE.with_data(&cookie))
                .and(Err(Discard::Busy));
        }
        let responder = match Responder::accept_sa_init(context, path, message, &request, peer_nonce) {
            Ok(responder) => responder,
            Err(SaInitRejection::Notify(error)) => return send_rejection(context, path, header, error),
            // Such requests cost a key exchange but add no entry, so they would never reach `COOKIE_THRESHOLD`.
            Err(SaInitRejection::KeyExchange(reason)) => {
                self.require_cookies(context.services.now);
                return Err(reason);
            }
        };
        if let Some(spi) = self.select_eviction(address) {
            self.discard(context.services, crls, spi);
        }
        self.insert(HalfOpenEntry { responder, fingerprint });
        Ok(())
    }

    pub fn get(&self, spi: IkeSpi) -> Option<&Responder> {
        self.by_spi.get(&spi).map(|entry| &entry.responder)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Responder> {
        self.by_spi.values().map(|entry| &entry.responder)
    }

    #[cfg(test)]
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Responder> {
        self.by_spi.values_mut().map(|entry| &mut entry.responder)
    }

    /// Passes the responder `spi` to `process`, and keeps it if it is still half-open. Returns the session otherwise.
    pub fn update(
        &mut self,
        spi: IkeSpi,
        process: impl FnOnce(Responder) -> Progress<Responder>,
    ) -> Option<Box<Established>> {
        let HalfOpenEntry { responder, fingerprint } = self.remove(spi)?;
        match process(responder) {
            Progress::Pending(responder) => self.insert(HalfOpenEntry { responder, fingerprint }),
            Progress::Established(established) => return Some(established),
            Progress::Ended => {}
        }
        None
    }

    pub fn discard(&mut self, services: &mut Services, crls: &mut RevocationChecker, spi: IkeSpi) {
        if let Some(entry) = self.remove(spi) {
            crls.end_suspension(services, spi);
            entry.responder.sa.release(services);
        }
    }

    fn require_cookies(&mut self, now: Instant) {
        self.cookies_required_until = now + MIN_COOKIE_DURATION;
    }

    fn compute_fingerprint(&self, sender: SocketAddr, request: &[u8]) -> Vec<u8> {
        Hash::Sha256.hmac(&self.secret, &[b"request ", sender.to_string().as_bytes(), b" ", request]).to_vec()
    }

    /// Returns the cookie that `request` must contain, if one is required and it has no valid one.
    fn find_missing_cookie(
        &mut self,
        now: Instant,
        sender: IpAddr,
        header: &Header,
        request: &Payloads,
    ) -> Option<Vec<u8>> {
        if self.by_spi.len() >= COOKIE_THRESHOLD {
            self.require_cookies(now);
        }
        if now >= self.cookies_required_until {
            return None;
        }
        let (sender, nonce) = (format!("{sender} "), request.find_nonce().unwrap_or_default());
        let compute_cookie = |period: u64| {
            let parts =
                [b"cookie ", &period.to_be_bytes()[..], &header.initiator_spi.to_be_bytes(), sender.as_bytes(), nonce];
            Hash::Sha256.hmac(&self.secret, &parts).to_vec()
        };
        let period = now.saturating_duration_since(self.created_at).as_secs() / COOKIE_PERIOD_SECS + 1;
        let is_valid = request.find_notify(NotifyKind::COOKIE).is_some_and(|cookie| {
            [period, period - 1]
                .into_iter()
                .any(|period| verify_slices_are_equal(&cookie.data, &compute_cookie(period)).is_ok())
        });
        (!is_valid).then(|| compute_cookie(period))
    }

    /// If the table is full, returns the oldest entry from `address`, or else the oldest of all. A flood from one
    /// address therefore evicts only its own entries.
    fn select_eviction(&self, address: IpAddr) -> Option<IkeSpi> {
        let same_address =
            self.by_address_and_age.range((address, 0)..=(address, EventSerial::MAX)).map(|(_, spi)| spi);
        same_address.chain(self.by_age.values()).next().copied().filter(|_| self.by_spi.len() >= MAX_HALF_OPEN)
    }

    fn insert(&mut self, entry: HalfOpenEntry) {
        let Responder { sa, start_serial, .. } = &entry.responder;
        let spi = sa.get_local_spi();
        self.by_fingerprint.insert(entry.fingerprint.clone(), spi);
        self.by_age.insert(*start_serial, spi);
        self.by_address_and_age.insert((sa.path.remote.ip(), *start_serial), spi);
        self.by_spi.insert(spi, entry);
    }

    fn remove(&mut self, spi: IkeSpi) -> Option<HalfOpenEntry> {
        let entry = self.by_spi.remove(&spi)?;
        let Responder { sa, start_serial, .. } = &entry.responder;
        self.by_fingerprint.remove(&entry.fingerprint);
        self.by_age.remove(start_serial);
        self.by_address_and_age.remove(&(sa.path.remote.ip(), *start_serial));
        Some(entry)
    }
}

fn send_rejection(context: &mut Context, path: Path, request: &Header, notify: Notify) -> Result<(), Discard> {
    let rejection = frame_message(path, &request.to_response().emit_unprotected(&notify.into()));
    // If a known peer's address were rate limited, a flood that spoofed it would deny that peer its cookie.
    if context.tunnels.peers.is_known_address(path.remote.ip()) {
        context.services.transmits.push_back(rejection);
        return Ok(());
    }
    send_rate_limited(context.services, rejection)
}

fn send_rate_limited(services: &mut Services, reply: Transmit) -> Result<(), Discard> {
    if !services.rate_limits.try_acquire_reply(services.now, reply.path.remote.ip()) {
        return Err(Discard::Busy);
    }
    services.transmits.push_back(reply);
    Ok(())
}
