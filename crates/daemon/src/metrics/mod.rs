//! Serves the status to Prometheus. Any client costs a bounded amount of memory and time.

mod exposition;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use crate::gateway::Handle;

type PageRequests = mpsc::Sender<oneshot::Sender<Arc<str>>>;

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
/// The timeout for a whole request and response.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// The page is rendered on the thread that runs IKE, so it is cached for this long.
const PAGE_CACHE_TIME: Duration = Duration::from_secs(1);
/// Keeps a flood of connections from starving IKE.
const ACCEPT_PAUSE: Duration = Duration::from_millis(2);

/// Serves `/metrics` on `listener`. Without a listener it never returns.
pub async fn serve(listener: Option<std::net::TcpListener>, gateway: Handle) -> Result<()> {
    let Some(listener) = listener else { return std::future::pending().await };
    let (requests, pending) = mpsc::channel(MAX_CLIENTS);
    tokio::try_join!(accept(TcpListener::from_std(listener)?, requests), make_pages(pending, gateway)).map(drop)
}

async fn accept(listener: TcpListener, pages: PageRequests) -> Result<()> {
    let (mut clients, mut by_age) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                by_age.push_back(clients.spawn(timeout(CLIENT_TIMEOUT, serve_client(client, pages.clone()))))
            }
            Err(error) => tracing::debug!("cannot accept a client for metrics: {error}"),
        }
        by_age.retain(|client| !client.is_finished());
        // The oldest client is closed, so that clients which only hold a connection open cannot block a scrape.
        for oldest in by_age.drain(..by_age.len().saturating_sub(MAX_CLIENTS)) {
            oldest.abort();
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
        while clients.try_join_next().is_some() {}
    }
}

async fn make_pages(mut requests: mpsc::Receiver<oneshot::Sender<Arc<str>>>, gateway: Handle) -> Result<()> {
    let mut latest: Option<(Instant, Arc<str>)> = None;
    while let Some(client) = requests.recv().await {
        let (rendered_at, page) = match latest.filter(|(rendered_at, _)| rendered_at.elapsed() < PAGE_CACHE_TIME) {
            Some(fresh) => fresh,
            None => {
                let page = exposition::render_page(&gateway.get_status().await?);
                (Instant::now(), page.into())
            }
        };
        // The client may have disconnected.
        let _ = client.send(Arc::clone(&page));
        latest = Some((rendered_at, page));
    }
    Ok(())
}

async fn serve_client(mut client: TcpStream, pages: PageRequests) -> Result<()> {
    let (status_line, body) = match read_request(&mut client).await? {
        Ok(()) => {
            let (sender, page) = oneshot::channel();
            pages.send(sender).await?;
            ("200 OK", page.await?)
        }
        Err(error_status) => (error_status, "Use GET /metrics.\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status_line}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.write_all(head.as_bytes()).await?;
    Ok(client.write_all(body.as_bytes()).await?)
}

async fn read_request(client: &mut TcpStream) -> Result<Result<(), &'static str>> {
    let (mut bytes, mut len) = (vec![0; MAX_REQUEST_BYTES], 0);
    while len < MAX_REQUEST_BYTES
        && let read @ 1.. = client.read(&mut bytes[len..]).await?
    {
        len += read;
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..len]) {
            Ok(httparse::Status::Partial) => {}
            Err(_) => break,
            Ok(_) if request.method != Some("GET") => return Ok(Err("405 Method Not Allowed")),
            Ok(_) if request.path.and_then(|path| path.split('?').next()) == Some("/metrics") => return Ok(Ok(())),
            Ok(_) => return Ok(Err("404 Not Found")),
        }
    }
    Ok(Err("400 Bad Request"))
}
