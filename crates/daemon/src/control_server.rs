//! The server of the control socket.

use std::os::unix::net::UnixListener;
use std::time::Duration;

use anyhow::Result;
use sprat_control::protocol::{EXPORT_KEYS, RELOAD, REQUEST_TIMEOUT, STATUS};
use sprat_control::status::{Privilege, Status};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::timeout;
use zeroize::Zeroizing;

use crate::gateway::Handle;

/// The limit on concurrent clients, including those that wait for the result of a command.
const MAX_CLIENTS: usize = 256;
const MAX_REQUEST_BYTES: u64 = 1024;

/// Serves clients that run as root or as `owner`. The socket's mode also excludes others, but it can be changed.
pub async fn serve(listener: UnixListener, gateway: Handle, owner: u32, privilege: Privilege) -> Result<()> {
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if clients.len() < MAX_CLIENTS => match accepted {
                Ok((client, _)) if client.peer_cred().is_ok_and(|peer| [0, owner].contains(&peer.uid())) => {
                    clients.spawn(serve_client(client, gateway.clone(), privilege.clone()));
                }
                // An unauthorized client is closed immediately, so that it does not count towards `MAX_CLIENTS`.
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!("cannot accept on the control socket: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            },
            // An error affects only its own client.
            Some(_) = clients.join_next() => {}
        }
    }
}

async fn serve_client(mut client: tokio::net::UnixStream, gateway: Handle, privilege: Privilege) -> Result<()> {
    let mut line = String::new();
    timeout(REQUEST_TIMEOUT, tokio::io::BufReader::new((&mut client).take(MAX_REQUEST_BYTES)).read_line(&mut line))
        .await??;
    let reply = match line.trim_end() {
        STATUS => serde_json::to_vec(&Status { privilege: Some(privilege), ..gateway.get_status().await? }),
        RELOAD => serde_json::to_vec(&gateway.reload().await?),
        EXPORT_KEYS => serde_json::to_vec(&gateway.export_keys().await?),
        command => serde_json::to_vec(&gateway.run_command(serde_json::from_str(command)?).await?),
    }?;
    Ok(timeout(REQUEST_TIMEOUT, client.write_all(&Zeroizing::new(reply))).await??)
}
