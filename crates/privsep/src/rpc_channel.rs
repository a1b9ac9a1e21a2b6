//! The gateway's end of the socket to the monitor. Calls may be concurrent, and each is cancel safe.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use anyhow::{Context, Result};
use sprat_ipc::{Limits, Message, Receiver, Sender};
use tokio::sync::{mpsc, oneshot};

use super::protocol::{Reply, Request, Response};

#[derive(Clone)]
pub struct RpcChannel(mpsc::Sender<(Message, oneshot::Sender<Message>)>);

/// The calls that await a reply, indexed by tag.
type PendingCalls = Mutex<HashMap<u32, oneshot::Sender<Message>>>;

impl RpcChannel {
    pub fn open(stream: UnixStream) -> io::Result<Self> {
        let (sender, receiver) = sprat_ipc::channel(stream, Limits::NONE)?;
        let (call_sender, calls) = mpsc::channel(64);
        tokio::spawn(async {
            let pending_calls = PendingCalls::default();
            tokio::select! {
                _ = send_requests(calls, sender, &pending_calls) => {}
                _ = deliver_replies(receiver, &pending_calls) => {}
            }
        });
        Ok(Self(call_sender))
    }

    pub async fn call(&self, request: Request) -> Result<Reply> {
        let (reply_sender, reply) = oneshot::channel();
        // If the monitor has exited, the reply's sender is dropped too, which is reported below.
        let _ = self.0.send((Message::encode_message(&request)?, reply_sender)).await;
        let reply = reply.await.ok().context("the privileged process, sprat-monitor, has ended")?;
        reply
            .decode_message::<Response>()
            .context("cannot take the privileged process's reply")?
            .map_err(anyhow::Error::msg)
    }
}

async fn send_requests(
    mut calls: mpsc::Receiver<(Message, oneshot::Sender<Message>)>,
    mut sender: Sender,
    pending_calls: &PendingCalls,
) -> Option<()> {
    let mut tag = 0u32;
    loop {
        let (request, reply_sender) = calls.recv().await?;
        // A tag can be reused once its reply has arrived.
        while pending_calls.lock().ok()?.contains_key(&tag) {
            tag = tag.wrapping_add(1);
        }
        pending_calls.lock().ok()?.insert(tag, reply_sender);
        sender.send(tag, request).await.ok()?;
    }
}

async fn deliver_replies(mut receiver: Receiver, pending_calls: &PendingCalls) -> Option<()> {
    loop {
        let (tag, reply) = receiver.receive().await.ok()?;
        let _ = pending_calls.lock().ok()?.remove(&tag)?.send(reply);
    }
}
