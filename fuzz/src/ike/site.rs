//! One endpoint, with checks of the invariants that the daemon relies on.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::StdRng;
use sprat_crypto::Keys;
use sprat_ike::{ChildSaParameters, ChildSpi, Endpoint, Event, TunnelConfig, TunnelId, TunnelState};
use sprat_ipsec::{MIN_SPI, Selector};

use crate::text::assert_printable;

pub struct Site {
    pub endpoint: Endpoint,
    pub address: IpAddr,
    pub config: TunnelConfig,
    /// By inbound SPI.
    pub installed: HashMap<ChildSpi, ChildSaParameters>,
    pub sending: Vec<ChildSpi>,
}

impl Site {
    pub fn new(now: Instant, address: IpAddr, config: TunnelConfig, rng: &mut StdRng) -> Self {
        let mut endpoint = Endpoint::new(now, vec![config.clone()], StdRng::from_rng(rng));
        endpoint.set_wall_clock(now, sprat_pki::testing::now());
        endpoint.set_key_log_enabled(true);
        Self { endpoint, address, config, installed: HashMap::new(), sending: Vec::new() }
    }

    pub fn apply_events(&mut self, now: Instant) {
        while let Some(event) = self.endpoint.poll_event() {
            match event {
                Event::ResolvePeer { tunnel } => {
                    self.endpoint.initiate(now, tunnel, self.address, self.config.remote_address.unwrap());
                }
                Event::FetchCrl(source) => panic!("no trusted certificate names {source}"),
                Event::ChildInstalled(child) => {
                    self.check_child(&child);
                    assert!(self.installed.insert(child.inbound_spi, *child).is_none());
                }
                Event::StartSending { inbound_spi } => {
                    assert!(self.installed.contains_key(&inbound_spi) && !self.sending.contains(&inbound_spi));
                    self.sending.push(inbound_spi);
                }
                Event::StopSending { inbound_spi } => {
                    self.sending.remove(self.sending.iter().position(|spi| *spi == inbound_spi).unwrap());
                }
                Event::ChildRemoved { inbound_spi } => {
                    assert!(self.installed.remove(&inbound_spi).is_some() && !self.sending.contains(&inbound_spi));
                }
                Event::PathChanged { inbound_spi, path } => self.installed.get_mut(&inbound_spi).unwrap().path = path,
            }
        }
    }

    pub fn check_status(&self) {
        let status = self.endpoint.get_status(TunnelId(0));
        assert_eq!(status.state == TunnelState::Up, !self.sending.is_empty());
        for text in [status.last_error, status.peer_identity].iter().flatten() {
            assert_printable(text);
        }
    }

    /// Whether it sends, and `peer` can open all of it.
    pub fn can_send_to(&self, peer: &Self) -> bool {
        let same = |a: &Keys, b: &Keys| a.encryption[..] == b.encryption[..] && a.integrity[..] == b.integrity[..];
        let is_opened = |child: &ChildSaParameters| {
            peer.installed.get(&child.outbound_spi).is_some_and(|peer_child| {
                (child.suite, child.extended_sequence) == (peer_child.suite, peer_child.extended_sequence)
                    && same(&child.outbound_keys, &peer_child.inbound_keys)
            })
        };
        !self.sending.is_empty() && self.sending.iter().all(|spi| is_opened(&self.installed[spi]))
    }

    /// Asserts that `child` is within what the config allows.
    fn check_child(&self, child: &ChildSaParameters) {
        let is_within = |agreed: &[Selector], allowed: &[Selector]| {
            !agreed.is_empty() && agreed.iter().all(|selector| allowed.iter().any(|wider| wider.covers(selector)))
        };
        assert!(is_within(&child.selectors.local, &self.config.selectors.local), "{child:?}");
        assert!(is_within(&child.selectors.remote, &self.config.selectors.remote), "{child:?}");
        assert!(self.config.esp.iter().any(|proposal| proposal.suites().contains(&child.suite)), "{child:?}");
        assert!(child.inbound_spi.0 >= MIN_SPI && child.outbound_spi.0 >= MIN_SPI, "{child:?}");
        for keys in [&child.inbound_keys, &child.outbound_keys] {
            child.suite.check(keys).unwrap();
        }
    }
}
