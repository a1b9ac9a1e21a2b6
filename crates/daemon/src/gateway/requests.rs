//! Requests from the control socket to the gateway, and the wait for the results of `up`, `down` and `rekey`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sprat_control::protocol::{Outcome, TunnelAction, TunnelCommand};
use sprat_control::status::{State, Status};
use sprat_control::wireshark::Tables;
use tokio::sync::{mpsc, oneshot};

use super::Gateway;
use super::registry::TunnelRegistry;

/// A cloneable handle for sending requests to a running [`Gateway`].
#[derive(Clone)]
pub struct Handle(pub(super) mpsc::Sender<Request>);

pub(super) enum Request {
    Status(oneshot::Sender<Status>),
    Command(TunnelCommand, oneshot::Sender<Outcome>),
    Reload(oneshot::Sender<Outcome>),
    ExportKeys(oneshot::Sender<Result<Tables, String>>),
    CheckAlive(oneshot::Sender<()>),
}

pub(super) struct PendingCommand {
    command: TunnelCommand,
    tunnel: usize,
    pub deadline: Instant,
    has_initiated: bool,
    rekeys_before: u64,
    reply: oneshot::Sender<Outcome>,
}

impl Handle {
    /// Returns the current status.
    pub async fn get_status(&self) -> Result<Status> {
        self.send_request(Request::Status).await
    }

    /// Runs `up`, `down` or `rekey`, and waits for its result.
    pub async fn run_command(&self, command: TunnelCommand) -> Result<Outcome> {
        self.send_request(|reply| Request::Command(command, reply)).await
    }

    /// Reloads the config. The gateway also logs the result.
    pub async fn reload(&self) -> Result<Outcome> {
        self.send_request(Request::Reload).await
    }

    /// Returns the session keys, or the reason why the config forbids their export.
    pub async fn export_keys(&self) -> Result<Result<Tables, String>> {
        self.send_request(Request::ExportKeys).await
    }

    /// Returns when the control plane and every worker have run one iteration of their event loops.
    pub async fn check_alive(&self) -> Result<()> {
        self.send_request(Request::CheckAlive).await
    }

    async fn send_request<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T> {
        let (sender, reply) = oneshot::channel();
        // If the gateway has stopped, the reply's sender is dropped too, which is reported below.
        let _ = self.0.send(request(sender)).await;
        reply.await.context("the gateway has stopped")
    }
}

impl Gateway {
    pub(super) async fn handle_request(&mut self, request: Request) {
        match request {
            Request::Status(reply) => drop(reply.send(self.get_status().await)),
            Request::Reload(reply) => self.request_reload(reply),
            Request::ExportKeys(reply) => drop(reply.send(self.export_keys())),
            Request::CheckAlive(reply) => {
                let health_check = self.workers.check_health();
                tokio::task::spawn_local(async move {
                    health_check.await;
                    reply.send(())
                });
            }
            Request::Command(command, reply) => match self.start_command(&command) {
                Ok(tunnel) => self.waiting.push(PendingCommand {
                    tunnel,
                    deadline: Instant::now() + Duration::from_secs(command.seconds.into()),
                    has_initiated: false,
                    rekeys_before: self.get_rekey_count(tunnel, command.verb),
                    command,
                    reply,
                }),
                Err(cause) => drop(reply.send(Err(cause))),
            },
        }
    }

    /// Call this only after the workers have the new SAD, so that the result is true when the command returns.
    pub(super) fn complete_pending_commands(&mut self) {
        for mut waiting in std::mem::take(&mut self.waiting) {
            match self.poll_command(&mut waiting) {
                Some(outcome) => {
                    let named = |text| format!("{}: {text}", self.registry[waiting.tunnel].name);
                    let _ = waiting.reply.send(outcome.map(named).map_err(named));
                }
                None => self.waiting.push(waiting),
            }
        }
    }

    pub(super) fn cancel_commands_of_removed_tunnels(&mut self, next: &TunnelRegistry) {
        for waiting in self.waiting.extract_if(.., |waiting| next.get(waiting.tunnel).is_none()) {
            let _ = waiting.reply.send(Err(format!("{}: a reload has removed it", self.registry[waiting.tunnel].name)));
        }
    }

    fn start_command(&mut self, command: &TunnelCommand) -> Result<usize, String> {
        let tunnel = self.find_tunnel(&command.tunnel)?;
        let result = match command.verb {
            TunnelAction::Up => self.enable_tunnel(tunnel),
            TunnelAction::Down => {
                self.disable_tunnel(tunnel);
                Ok(())
            }
            _ if self.manual.has(tunnel) => {
                Err("manual keys cannot be rekeyed; give both ends new keys in their configs, and reload them".into())
            }
            verb if self.ike.rekey_tunnel(tunnel, verb == TunnelAction::RekeyIke) => Ok(()),
            _ => Err(format!("it is not up, so there is nothing to rekey: {}", self.get_down_cause(tunnel))),
        };
        result.map(|()| tunnel).map_err(|cause| format!("{}: {cause}", self.registry[tunnel].name))
    }

    fn poll_command(&self, waiting: &mut PendingCommand) -> Option<Outcome> {
        let (tunnel, verb, seconds) = (waiting.tunnel, waiting.command.verb, waiting.command.seconds);
        let (ike, is_timed_out) = (self.ike.get_status(tunnel), Instant::now() >= waiting.deadline);
        let is_rekeying = ike.as_ref().is_some_and(|ike| ike.is_rekeying);
        let (state, error) = self.get_tunnel_state(tunnel, ike.as_ref());
        waiting.has_initiated |= state == State::Connecting;
        let has_failed =
            state == State::Down && waiting.has_initiated || self.admin_state.get_disable_reason(tunnel).is_some();
        Some(match (verb, state) {
            (TunnelAction::Down, _) => Ok("down".into()),
            (TunnelAction::Up, State::Up) => Ok("up".into()),
            (TunnelAction::Up, _) if has_failed => Err(self.get_down_cause(tunnel)),
            (TunnelAction::Up, _) if is_timed_out => {
                Err(format!("not up after {seconds} s: {}", self.get_down_cause(tunnel)))
            }
            (TunnelAction::Up, _) => return None,
            (_, State::Up) if is_rekeying && is_timed_out => {
                Err(format!("not rekeyed after {seconds} s; check that the peer is running and reachable"))
            }
            (_, State::Up) if is_rekeying => return None,
            (_, State::Up) => match error {
                None if self.get_rekey_count(tunnel, verb) > waiting.rekeys_before => Ok("rekeyed".into()),
                None => Err("the peer replaced or ended the SA before it was rekeyed; see `sprat status`".into()),
                Some(error) => Err(error),
            },
            _ => Err(format!("it went down during the rekey: {}", self.get_down_cause(tunnel))),
        })
    }

    fn get_down_cause(&self, tunnel: usize) -> String {
        let (_, error) = self.get_tunnel_state(tunnel, self.ike.get_status(tunnel).as_ref());
        error.unwrap_or(
            "the peer has not answered yet; check that it is running, and that UDP 500 and 4500 reach it".into(),
        )
    }

    fn get_rekey_count(&self, tunnel: usize, verb: TunnelAction) -> u64 {
        self.ike
            .get_status(tunnel)
            .map_or(0, |ike| if verb == TunnelAction::RekeyIke { ike.ike_rekeys } else { ike.rekeys })
    }

    fn find_tunnel(&self, name: &str) -> Result<usize, String> {
        let normalized_name = name.trim().to_lowercase();
        if let Some(index) = self.registry.find(&normalized_name) {
            return Ok(index);
        }
        let distance = |name: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &normalized_name);
        match self.registry.iter().map(|(index, tunnel)| (distance(&tunnel.name), index)).min() {
            Some((1..=2, index)) => {
                Err(format!("there is no tunnel {name:?}; did you mean {:?}?", self.registry[index].name))
            }
            _ => Err(format!("there is no tunnel {name:?}; `sprat status` lists them")),
        }
    }
}
