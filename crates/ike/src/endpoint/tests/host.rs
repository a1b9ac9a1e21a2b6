//! One endpoint, with a model of the daemon around it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Instant, SystemTime};

use rand::SeedableRng;
use rand::rngs::StdRng;
use sprat_ipsec::Selectors;
use sprat_pki::CrlSource;

use crate::negotiation::narrowing::narrow;
use crate::services::timers::Timer;
use crate::types::SessionId;
use crate::v2::sa::IkeSa;
use crate::{ChildSaParameters, ChildSpi, Endpoint, Event, IkeSpi, TunnelConfig, TunnelId};

pub struct Host {
    pub endpoint: Endpoint,
    pub configs: Vec<TunnelConfig>,
    pub address: IpAddr,
    pub is_running: bool,
    pub installed: HashMap<ChildSpi, ChildSaParameters>,
    pub sending: Vec<ChildSpi>,
    pub initiation_count: usize,
    pub can_resolve: bool,
    /// The unanswered `Event::FetchCrl` requests.
    pub crl_fetches: Vec<CrlSource>,
}

impl Host {
    pub fn new(now: Instant, date: SystemTime, address: IpAddr, configs: Vec<TunnelConfig>, rng: &mut StdRng) -> Self {
        let mut endpoint = Endpoint::new(now, configs.clone(), StdRng::from_rng(rng));
        endpoint.set_wall_clock(now, date);
        let (installed, sending, crl_fetches) = Default::default();
        Self {
            endpoint,
            configs,
            address,
            is_running: true,
            installed,
            sending,
            initiation_count: 0,
            can_resolve: true,
            crl_fetches,
        }
    }

    /// Returns the Child SA that would carry traffic between the subnets in `pair`.
    pub fn find_sending_child(&self, tunnel: usize, pair: &Selectors) -> Option<&ChildSaParameters> {
        let mut children = self.sending.iter().map(|spi| &self.installed[spi]);
        children.rfind(|child| child.tunnel == TunnelId(tunnel) && narrow(&child.selectors, pair).is_some())
    }

    pub fn start_reauthentication(&mut self, id: SessionId) {
        self.endpoint.update_session(id, |session, context| session.handle_timeout(context, Timer::Reauthenticate(id)));
    }

    pub fn close_session(&mut self, id: SessionId) {
        self.endpoint.update_session(id, |session, context| session.close(context, None));
    }

    pub fn delete_child(&mut self, spi: ChildSpi) {
        let now = self.endpoint.services.now;
        self.endpoint.update_child_session(now, spi, |session, context, _| session.delete_child(context, spi));
    }

    pub fn iter_ike_sas_mut(&mut self) -> impl Iterator<Item = &mut IkeSa> {
        let Endpoint { sessions, initiators, half_open, .. } = &mut self.endpoint;
        let established = sessions.values_mut().flat_map(|session| session.iter_sas_mut());
        let initiating = initiators.values_mut().map(|initiator| &mut initiator.sa);
        established.chain(initiating).chain(half_open.iter_mut().map(|responder| &mut responder.sa))
    }

    pub fn find_ike_sa_mut(&mut self, spi: IkeSpi) -> Option<&mut IkeSa> {
        self.iter_ike_sas_mut().find(|sa| sa.get_local_spi() == spi)
    }

    pub fn has_outstanding_request(&self) -> bool {
        !self.endpoint.sa_init_initiators.is_empty() || self.endpoint.iter_ike_sas().any(|sa| sa.request.is_some())
    }

    pub fn count_reserved_child_spis(&self) -> usize {
        let [.., reserved_count] = self.endpoint.services.spis.count_child_spis();
        reserved_count
    }

    pub fn apply_events(&mut self, now: Instant, peer: IpAddr) {
        while let Some(event) = self.endpoint.poll_event() {
            match event {
                Event::ResolvePeer { tunnel } => {
                    self.initiation_count += 1;
                    match self.can_resolve {
                        true => self.endpoint.initiate(
                            now,
                            tunnel,
                            self.address,
                            self.configs[tunnel.0].remote_address.unwrap_or(peer),
                        ),
                        false => self.endpoint.fail_initiation(now, tunnel, "no such name".into()),
                    }
                }
                Event::FetchCrl(source) => self.crl_fetches.push(source),
                Event::ChildInstalled(child) => assert!(self.installed.insert(child.inbound_spi, *child).is_none()),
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
}
