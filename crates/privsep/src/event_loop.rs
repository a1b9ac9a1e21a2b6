//! The monitor's event loop. It keeps reconciling the host's network even if the gateway stops sending, stops reading
//! or sends malformed requests.

use std::io;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::stream::{self, Stream, StreamExt};
use sprat_ipc::{Limits, Message, Receiver, Sender};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::image_loader;
use super::protocol::{Reply, Request, Response};
use super::server::{ConfigSource, Server};
use crate::runtime::sleep_until;

/// A request's tag and its permit for the reply queue. No request is read without a permit, which bounds the number of
/// pending requests.
struct Responder {
    tag: u32,
    permit: mpsc::OwnedPermit<(u32, Message)>,
}

const MAX_PENDING_REQUESTS: usize = 8;
const LIMITS: Limits = Limits { bytes: crate::state::MAX_FILE_BYTES as u32 + 16, descriptors: 0 };
/// How long the gateway has to exit after the monitor receives a stop signal.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves requests until the gateway disconnects, and then releases the host's resources. When `stop` completes, the
/// gateway is asked to exit.
pub async fn serve(stream: UnixStream, config_source: ConfigSource, stop: impl Future<Output = ()>) -> Result<()> {
    let (sender, receiver) = sprat_ipc::channel(stream, LIMITS)?;
    let (replies, reply_queue) = mpsc::channel(MAX_PENDING_REQUESTS);
    tokio::spawn(send_replies(reply_queue, sender));
    let mut server = Server::new(config_source);
    let result = run_event_loop(&mut server, receive_requests(receiver, replies), stop).await;
    // Before the state directory is unlocked, so that a restarted daemon finds the device free.
    server.open_fpgas.erase_all().await;
    if server.holds_resources() {
        let remaining_state = server.release().await?.map(|remaining_state| format!("; {remaining_state}"));
        tracing::warn!("stopped, since the gateway's process has gone{}", remaining_state.unwrap_or_default());
    }
    result
}

async fn run_event_loop(
    server: &mut Server,
    requests: impl Stream<Item = io::Result<(Responder, Request)>>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (mut requests, mut stop) = (pin!(requests), pin!(stop));
    let (mut stop_waiter, mut stop_deadline) = (None, None);
    loop {
        tokio::select! {
            request = requests.next() => {
                let Some(request) = request else { return Ok(()) };
                match request.context("the gateway's process sent a bad request")? {
                    (responder, Request::WaitForStop) => stop_waiter = Some(responder),
                    // A slow disk must not delay other requests.
                    (responder, Request::WriteState(file, text)) => {
                        let directory = server.get_state_dir();
                        let write = move || directory?.write(file, text.as_bytes()).map(|()| Reply::Done);
                        tokio::task::spawn_blocking(move || responder.send_reply(write()));
                    }
                    (responder, Request::CheckImage(image)) => {
                        let configured = server.find_image_loader(image.table);
                        responder.spawn_reply(async move {
                            image_loader::check_image(&configured?.1, image.index).await
                        });
                    }
                    (responder, Request::LoadImage(image)) => {
                        let configured = server.find_image_loader(image.table);
                        if let Ok((device, _)) = &configured {
                            server.open_fpgas.close_device(device);
                        }
                        responder.spawn_reply(async move {
                            let (device, loading) = configured?;
                            image_loader::load_image(&device, &loading, image.index).await
                        });
                    }
                    (responder, request) => responder.send_reply(server.handle_request(request).await),
                }
            }
            () = server.wait_for_network_change() => {
                if let Err(error) = server.reconcile_network().await {
                    tracing::warn!("{error:#}");
                }
            }
            () = &mut stop, if stop_deadline.is_none() => stop_deadline = Some(Instant::now() + STOP_TIMEOUT),
            () = sleep_until(stop_deadline) => bail!("the gateway's process has not stopped after {STOP_TIMEOUT:?}"),
        }
        if let Some(responder) = stop_waiter.take_if(|_| stop_deadline.is_some()) {
            responder.send_reply(Ok(Reply::Done));
        }
    }
}

/// Returns the stream of requests, which ends when the gateway disconnects.
fn receive_requests(
    receiver: Receiver,
    replies: mpsc::Sender<(u32, Message)>,
) -> impl Stream<Item = io::Result<(Responder, Request)>> {
    stream::unfold((receiver, replies), async |(mut receiver, replies)| {
        let permit = replies.clone().reserve_owned().await.ok()?;
        let request = match receiver.receive().await {
            Ok((tag, message)) => message.decode_message().map(|request| (Responder { tag, permit }, request)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(error),
            Err(_) => return None,
        };
        Some((request, (receiver, replies)))
    })
}

async fn send_replies(mut reply_queue: mpsc::Receiver<(u32, Message)>, mut sender: Sender) -> Option<()> {
    loop {
        let (tag, reply) = reply_queue.recv().await?;
        sender.send(tag, reply).await.ok()?;
    }
}

impl Responder {
    /// Runs `work` in a separate task and replies with its result, so that the event loop does not block.
    fn spawn_reply(self, work: impl Future<Output = Result<()>> + Send + 'static) {
        tokio::spawn(async { self.send_reply(work.await.map(|()| Reply::Done)) });
    }

    fn send_reply(self, result: Result<Reply>) {
        let encode_reply =
            |result: Result<Reply>| Message::encode_message::<Response>(&result.map_err(|error| format!("{error:#}")));
        let reply = encode_reply(result)
            .or_else(|error| encode_reply(Err(error).context("cannot pass a reply to the gateway")));
        self.permit.send((self.tag, reply.expect("text can always be encoded")));
    }
}
