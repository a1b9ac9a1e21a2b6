//! The endpoint, which owns the tunnels, handshakes and sessions and routes datagrams, timers and tasks to them.

mod commands;
mod credentials;
mod half_open;
mod receive;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Instant;

use rand::rngs::StdRng;

use self::half_open::HalfOpenTable;
use crate::config::TunnelConfig;
use crate::context::Context;
use crate::event::{Event, Transmit};
use crate::revocation::RevocationChecker;
use crate::services::timers::Timer;
use crate::services::{Services, Task};
use crate::tunnel::registry::TunnelRegistry;
use crate::types::{IkeSpi, Path, SessionId, TunnelId};
use crate::v2::handshake::{Established, Initiator, Progress, SaInitInitiator};
use crate::v2::sa::IkeSa;
use crate::v2::session::Session;

/// IKE for all the tunnels of one host. After any call, apply every event and then send every transmit.
pub struct Endpoint {
    services: Services,
    tunnels: TunnelRegistry,
    /// Handshakes are indexed by local SPI. All entries are boxed, so that a table's unused capacity stays small.
    sa_init_initiators: HashMap<IkeSpi, Box<SaInitInitiator>>,
    initiators: HashMap<IkeSpi, Box<Initiator>>,
    half_open: HalfOpenTable,
    sessions: HashMap<SessionId, Box<Session>>,
    crls: RevocationChecker,
    is_shut_down: bool,
}

impl Endpoint {
    /// Creates an endpoint, in which the ID of each tunnel is its index in `configs`.
    pub fn new(now: Instant, configs: Vec<TunnelConfig>, mut rng: StdRng) -> Self {
        let mut endpoint = Self {
            half_open: HalfOpenTable::new(now, &mut rng),
            services: Services::new(now, rng),
            tunnels: TunnelRegistry::default(),
            sa_init_initiators: HashMap::new(),
            initiators: HashMap::new(),
            sessions: HashMap::new(),
            crls: RevocationChecker::default(),
            is_shut_down: false,
        };
        endpoint.add_tunnels(now, configs);
        endpoint.handle_timeout(now);
        endpoint
    }

    /// Runs the timers that are due at `now`.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.services.now = now;
        while let Some(timer) = self.services.timers.pop_due(now) {
            if let Some(id) = self.find_timer_session(timer) {
                self.update_session(id, |session, context| session.handle_timeout(context, timer));
                continue;
            }
            match timer {
                Timer::Initiate(tunnel) => self.start_initiation(tunnel),
                Timer::DeleteDuplicates(tunnel) => self.tunnels.delete_duplicates(&mut self.services, tunnel),
                Timer::RemoveChild(spi, tunnel) => self.tunnels[tunnel].remove_lingering_child(&mut self.services, spi),
                Timer::Retransmit(spi) => self.retransmit_handshake(spi),
                Timer::RemoveIkeSa(spi) => self.half_open.discard(&mut self.services, &mut self.crls, spi),
                Timer::ResumeAuth(spi) => self.resume_auth(spi),
                Timer::RecheckCrls => self.recheck_crls(),
                // The timer's Child SA no longer exists.
                _ => {}
            }
            self.run_tasks();
        }
    }

    /// Returns the next event to apply.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.services.events.pop_front()
    }

    /// Returns the next datagram to send.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.services.transmits.pop_front()
    }

    /// Returns the time at which `handle_timeout` must next be called.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.services.timers.get_next_deadline()
    }

    fn find_timer_session(&self, timer: Timer) -> Option<SessionId> {
        use Timer::*;
        match timer {
            Retransmit(spi) | RemoveIkeSa(spi) => self.services.spis.find_session(spi),
            RekeyChild(spi) | ExpireChild(spi) => self.services.spis.find_child_owner(spi).map(|owner| owner.session),
            Liveness(id)
            | Keepalive(id)
            | RekeyIke(id)
            | ExpireIke(id)
            | ExpireFollowupKe(id)
            | CreateMissingChildren(id)
            | Reauthenticate(id)
            | RecheckCertificate(id) => Some(id),
            Initiate(_) | DeleteDuplicates(_) | RemoveChild(..) | ResumeAuth(_) | RecheckCrls => None,
        }
    }

    /// Calls `update` on session `id`, if it exists, and then runs the tasks that resulted.
    fn update_session<T>(&mut self, id: SessionId, update: impl FnOnce(&mut Session, &mut Context) -> T) -> Option<T> {
        let result = self.call_session(id, update);
        self.run_tasks();
        result
    }

    fn call_session<T>(&mut self, id: SessionId, call: impl FnOnce(&mut Session, &mut Context) -> T) -> Option<T> {
        let session = self.sessions.get_mut(&id)?;
        let result = call(session, &mut Context { services: &mut self.services, tunnels: &mut self.tunnels });
        if session.has_ended() {
            self.sessions.remove(&id);
        }
        Some(result)
    }

    fn run_tasks(&mut self) {
        while let Some(task) = self.services.tasks.pop_front() {
            match task {
                Task::CancelHandshake(spi) => {
                    if let Some(initiator) = self.sa_init_initiators.remove(&spi) {
                        initiator.release(&mut self.services);
                    }
                }
                Task::CheckLiveness(id) => _ = self.call_session(id, Session::send_liveness_check),
                Task::Close(id) => _ = self.call_session(id, |session, context| session.close(context, None)),
                Task::Abort(id) => _ = self.call_session(id, Session::abort),
                Task::Remove(id) => _ = self.call_session(id, |session, context| session.terminate(context, None)),
            }
        }
    }

    fn start_initiation(&mut self, tunnel: TunnelId) {
        if !self.is_shut_down
            && let Some(path) = self.tunnels[tunnel].start_initiation(&mut self.services)
        {
            self.start_handshake(tunnel, path);
        }
    }

    fn start_handshake(&mut self, tunnel: TunnelId, path: Path) {
        if let Some(initiator) = SaInitInitiator::start(
            &mut Context { services: &mut self.services, tunnels: &mut self.tunnels },
            tunnel,
            path,
        ) {
            self.sa_init_initiators.insert(initiator.get_local_spi(), Box::new(initiator));
        }
    }

    fn retransmit_handshake(&mut self, spi: IkeSpi) {
        let context = &mut Context { services: &mut self.services, tunnels: &mut self.tunnels };
        if let Some(initiator) = self.initiators.remove(&spi) {
            let progress = initiator.handle_retransmit_timeout(context);
            self.store_initiator(progress);
        } else if let Some(initiator) = self.sa_init_initiators.remove(&spi)
            && let Some(initiator) = initiator.handle_retransmit_timeout(context)
        {
            self.sa_init_initiators.insert(initiator.get_local_spi(), initiator);
        }
    }

    fn store_initiator(&mut self, progress: Progress<Initiator>) {
        match progress {
            Progress::Pending(initiator) => {
                _ = self.initiators.insert(initiator.sa.get_local_spi(), Box::new(initiator))
            }
            Progress::Established(established) => self.add_session(*established),
            Progress::Ended => {}
        }
    }

    fn add_session(&mut self, Established { session, is_initial_contact, child_failure }: Established) {
        let (id, tunnel) = (session.id(), session.tunnel());
        self.sessions.insert(id, Box::new(session));
        self.tunnels[tunnel].supersede_sessions(&mut self.services, id, is_initial_contact);
        self.run_tasks();
        self.tunnels[tunnel].update_state(&mut self.services);
        self.tunnels.resolve_duplicates(&mut self.services, tunnel);
        self.run_tasks();
        if let Some(failure) = child_failure {
            self.tunnels[tunnel].record_failure(&mut self.services, failure);
        }
    }

    fn find_ike_sa(&self, spi: IkeSpi) -> Option<&IkeSa> {
        if let Some(id) = self.services.spis.find_session(spi) {
            return self.sessions[&id].find_sa(spi);
        }
        let initiator_sa = self.initiators.get(&spi).map(|initiator| &initiator.sa);
        initiator_sa.or_else(|| self.half_open.get(spi).map(|responder| &responder.sa))
    }

    fn iter_ike_sas(&self) -> impl Iterator<Item = &IkeSa> {
        let established = self.sessions.values().flat_map(|session| session.iter_sas());
        established
            .chain(self.initiators.values().map(|initiator| &initiator.sa))
            .chain(self.half_open.iter().map(|responder| &responder.sa))
    }
}
