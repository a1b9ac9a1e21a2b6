//! Two sites, a clock, and a link on which every message is opened with the keys that the sites export.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;
use sprat_crypto::SoftwareKey;
use sprat_ike::{NAT_PORT, Path, Transmit, TunnelConfig};

use super::message::{self, HEADER_LEN, Key, Message, Plaintext};
use super::site::Site;

pub const ADDRESSES: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2))];

/// Far more messages than two correct endpoints exchange without the clock advancing.
const MAX_MESSAGES_PER_INSTANT: usize = 5000;

pub struct Network {
    pub now: Instant,
    pub sites: [Site; 2],
    pub in_flight: VecDeque<Message>,
    /// Every message that was sent.
    pub history: Vec<Message>,
    /// Whether a site has ever had a Child SA.
    pub has_had_child_sa: bool,
    rng: StdRng,
    /// Oldest first.
    keys: Vec<ExportedKey>,
    /// The fragments so far of the message that is being sent.
    partial_message: Option<Plaintext>,
}

struct ExportedKey {
    spis: Vec<u8>,
    is_initiator_key: bool,
    secret: Vec<u8>,
    key: Rc<Key>,
    /// By IV.
    sealed: HashMap<Vec<u8>, Vec<u8>>,
}

impl Network {
    pub fn new(configs: &[TunnelConfig; 2]) -> Self {
        let (now, mut rng) = (Instant::now(), StdRng::seed_from_u64(1));
        let sites = [0, 1].map(|side| Site::new(now, ADDRESSES[side], configs[side].clone(), &mut rng));
        let (in_flight, history, keys) = Default::default();
        let mut network =
            Self { now, sites, in_flight, history, has_had_child_sa: false, rng, keys, partial_message: None };
        network.drain();
        network
    }

    pub fn restart(&mut self, side: usize) {
        self.sites[side] = Site::new(self.now, ADDRESSES[side], self.sites[side].config.clone(), &mut self.rng);
    }

    /// Delivers `datagram` to the receiver of `message`, on the same path.
    pub fn inject(&mut self, message: &Message, datagram: &[u8]) {
        let path = Path { local: SocketAddr::new(ADDRESSES[message.receiver], message.port), remote: message.source };
        let marker: &[u8] = if message.port == NAT_PORT { &[0; 4] } else { &[] };
        _ = self.sites[message.receiver].endpoint.handle_datagram(self.now, path, &[marker, datagram].concat());
        self.drain();
    }

    /// False if nothing is in flight.
    pub fn deliver(&mut self) -> bool {
        let message = self.in_flight.pop_front();
        message.map(|message| self.inject(&message, &message.emit(&message.to_plaintext(), |_| ()))).is_some()
    }

    /// Advances to the next timer, or to `end`. Returns false at `end`.
    pub fn advance_clock(&mut self, end: Instant) -> bool {
        let due = self.sites.iter().filter_map(|site| site.endpoint.poll_timeout()).min().filter(|due| *due <= end);
        self.now = self.now.max(due.unwrap_or(end));
        for site in &mut self.sites {
            site.endpoint.handle_timeout(self.now);
            assert!(
                site.endpoint.poll_timeout().is_none_or(|next| next > self.now),
                "a timer is still due after handle_timeout"
            );
        }
        self.drain();
        due.is_some()
    }

    /// Runs on a lossless link. Returns false if `timeout` expires before `is_done` returns true.
    pub fn run_until(&mut self, timeout: Duration, is_done: impl Fn(&[Site; 2]) -> bool) -> bool {
        let end = self.now + timeout;
        loop {
            assert!(
                (0..MAX_MESSAGES_PER_INSTANT).any(|_| !self.deliver()),
                "the endpoints exchange messages without end"
            );
            if is_done(&self.sites) || !self.advance_clock(end) {
                return is_done(&self.sites);
            }
        }
    }

    /// Applies events and collects datagrams. It must follow every call to an endpoint.
    pub fn drain(&mut self) {
        for side in [0, 1] {
            self.sites[side].apply_events(self.now);
            self.has_had_child_sa |= !self.sites[side].installed.is_empty();
            while let Some(transmit) = self.sites[side].endpoint.poll_transmit() {
                let message = self.decode_transmit(side, &transmit);
                self.history.extend(message.clone());
                self.in_flight.extend(message);
            }
        }
    }

    /// `None` for a keepalive, and for any fragment but the last.
    fn decode_transmit(&mut self, sender: usize, Transmit { path, bytes }: &Transmit) -> Option<Message> {
        let port = path.local.port();
        let datagram = if port == NAT_PORT { bytes.strip_prefix(&[0; 4])? } else { bytes };
        assert_eq!(sprat_ip::read_be32(datagram, 24) as usize, datagram.len());
        let (mut plaintext, key) = match message::get_framing(datagram) {
            None => (
                Plaintext {
                    first_payload: datagram[16],
                    fragment_position: None,
                    bytes: datagram[HEADER_LEN..].into(),
                },
                None,
            ),
            Some(framing) => {
                let opened = self.open(datagram, framing.header_len).or_else(|| {
                    self.import_keys();
                    self.open(datagram, framing.header_len)
                });
                opened.map(|(plaintext, key)| (plaintext, Some(key))).expect("a message under exported keys")
            }
        };
        if let Some([number, total]) = plaintext.fragment_position {
            if let Some(earlier) = self.partial_message.take() {
                assert_eq!(earlier.fragment_position, Some([number - 1, total]));
                plaintext = Plaintext {
                    bytes: [earlier.bytes, plaintext.bytes].concat(),
                    fragment_position: plaintext.fragment_position,
                    ..earlier
                };
            }
            if number < total {
                self.partial_message = Some(plaintext);
                return None;
            }
        }
        let (header, payloads) =
            (*datagram.first_chunk()?, message::parse_payloads(plaintext.first_payload, &plaintext.bytes));
        Some(Message { receiver: 1 - sender, source: path.local, port, header, payloads, key })
    }

    fn open(&mut self, datagram: &[u8], header_len: usize) -> Option<(Plaintext, Rc<Key>)> {
        let is_initiator_key = datagram[19] & 0x08 != 0;
        let keys = self.keys.iter_mut().rev();
        let mut keys = keys.filter(|it| it.spis == datagram[..16] && it.is_initiator_key == is_initiator_key);
        let (plaintext, exported) = keys.find_map(|exported| Some((exported.key.open(datagram)?, exported)))?;
        let iv = &datagram[header_len..][..exported.key.suite.iv_len()];
        assert!(
            exported.sealed.entry(iv.into()).or_insert_with(|| datagram.into()) == datagram,
            "an IV was used twice"
        );
        Some((plaintext, exported.key.clone()))
    }

    fn import_keys(&mut self) {
        for sa in self.sites.iter().flat_map(|site| site.endpoint.export_keys()) {
            for (keys, is_initiator_key) in sa.keys.iter().zip([true, false]) {
                let (spis, secret) = (sa.spis.map(u64::to_be_bytes).concat(), keys.encryption.to_vec());
                if !self.keys.iter().any(|exported| exported.secret == secret) {
                    let key = Rc::new(Key { suite: sa.suite, expanded: SoftwareKey::new(sa.suite, keys).unwrap() });
                    self.keys.push(ExportedKey { spis, is_initiator_key, secret, key, sealed: HashMap::new() });
                }
            }
        }
    }
}
