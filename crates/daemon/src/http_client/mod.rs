//! A bounded HTTP/1.1 GET, for CRL distribution points.
//!
//! Its sockets have no mark, so they follow the tunnels' policy like any other traffic of the host.

#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::select_ok;
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, HOST, LOCATION, USER_AGENT};
use hyper::http::uri::Scheme;
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

#[derive(Debug, PartialEq)]
enum Response {
    Body(Vec<u8>),
    /// The `Location` header.
    Redirect(String),
}

/// For each of: resolving and connecting, the response's headers, and each part of its body.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(5);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// Between connection attempts to a name's addresses (RFC 8305 section 5).
const CONNECTION_ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: u32 = 8;
const MAX_REDIRECTS: usize = 3;
const MAX_URL_BYTES: usize = 2048;
const MAX_HEADER_BYTES: usize = 64 << 10;
const HTTP_PORT: u16 = 80;

/// Returns the body of a 200 response from `url`, if it has at most `max_bytes`.
pub async fn download_body(url: &str, max_bytes: usize) -> Result<Vec<u8>> {
    run_with_timeout(DOWNLOAD_TIMEOUT, "the download", follow_redirects(parse_url(url)?, max_bytes)).await?
}

async fn follow_redirects(mut url: Uri, max_bytes: usize) -> Result<Vec<u8>> {
    let mut is_local_allowed = true;
    for _ in 0..=MAX_REDIRECTS {
        let stream =
            run_with_timeout(PROGRESS_TIMEOUT, "connecting", connect_to_host(&url, is_local_allowed)).await??;
        // A redirect is not authenticated, so a remote server must not direct a request at this host's own services.
        is_local_allowed = is_local_address(stream.peer_addr()?.ip());
        match send_request(stream, &url, max_bytes).await? {
            Response::Body(body) => return Ok(body),
            Response::Redirect(location) => url = resolve_location(&url, &location).context("invalid redirect")?,
        }
    }
    bail!("more than {MAX_REDIRECTS} redirects")
}

async fn connect_to_host(url: &Uri, is_local_allowed: bool) -> Result<TcpStream> {
    let (host, port) = (url.host().unwrap_or_default().trim_matches(['[', ']']), url.port_u16().unwrap_or(HTTP_PORT));
    let mut addresses = match host.parse() {
        Ok(address) => vec![address],
        Err(_) => crate::resolver::query_system_resolver(host).await?,
    };
    addresses.retain(|&address| is_local_allowed || !is_local_address(address));
    ensure!(!addresses.is_empty(), "the redirect leads to a loopback or link-local address");
    let attempts = addresses.into_iter().zip(0..MAX_ADDRESSES).map(|(address, index)| {
        Box::pin(async move {
            sleep(CONNECTION_ATTEMPT_DELAY * index).await;
            TcpStream::connect((address, port)).await
        })
    });
    Ok(select_ok(attempts).await.context("cannot connect")?.0)
}

async fn send_request(stream: impl AsyncRead + AsyncWrite + Unpin, url: &Uri, max_bytes: usize) -> Result<Response> {
    let (mut sender, connection) =
        http1::Builder::new().max_buf_size(MAX_HEADER_BYTES).handshake(TokioIo::new(stream)).await?;
    let request = Request::get(url.path_and_query().map_or("/", |target| target.as_str()))
        .header(HOST, url.authority().map_or("", |authority| authority.as_str()))
        .header(USER_AGENT, "sprat")
        .header(CONNECTION, "close")
        .body(Empty::<Bytes>::new())?;
    let mut exchange = std::pin::pin!(async {
        let response = run_with_timeout(PROGRESS_TIMEOUT, "the request", sender.send_request(request)).await??;
        if let Some(location) = response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) {
            return Ok(Response::Redirect(location.to_str().context("invalid redirect")?.into()));
        }
        ensure!(response.status() == StatusCode::OK, "HTTP status {}", response.status().as_u16());
        read_body(response.into_body(), max_bytes).await.map(Response::Body)
    });
    tokio::select! {
        response = &mut exchange => response,
        // The connection passes its error, or its remaining data, to the response.
        _ = connection => exchange.await,
    }
}

async fn read_body(mut body: Incoming, max_bytes: usize) -> Result<Vec<u8>> {
    let check_length = |length: u64| {
        ensure!(length <= max_bytes as u64, "the response is larger than {max_bytes} bytes");
        Ok(())
    };
    check_length(body.size_hint().lower())?;
    let mut bytes = Vec::new();
    while let Some(frame) = run_with_timeout(PROGRESS_TIMEOUT, "reading the body", body.frame()).await? {
        let data = frame?.into_data().unwrap_or_default();
        check_length((bytes.len() + data.len()) as u64)?;
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}

async fn run_with_timeout<T>(limit: Duration, operation: &str, future: impl Future<Output = T>) -> Result<T> {
    timeout(limit, future).await.ok().with_context(|| format!("{operation} timed out after {} s", limit.as_secs()))
}

/// Spaces are accepted, since some CAs put their name in the path unencoded.
fn parse_url(text: &str) -> Result<Uri> {
    ensure!(text.len() <= MAX_URL_BYTES, "the URL is longer than {MAX_URL_BYTES} bytes");
    let url: Uri = text.replace(' ', "%20").parse().context("the URL is malformed")?;
    ensure!(url.scheme() == Some(&Scheme::HTTP), "the URL's scheme is not http");
    let (authority, host) = url.authority().map(|authority| (authority.as_str(), authority.host())).unwrap_or_default();
    let is_port_valid = authority == host || url.port_u16().is_some();
    ensure!(
        !host.is_empty() && is_port_valid && !authority.contains('@'),
        "the URL's authority is not HOST or HOST:PORT"
    );
    Ok(url)
}

/// RFC 3986 section 5.2.2, except that dot segments are left to the server.
fn resolve_location(base: &Uri, location: &str) -> Result<Uri> {
    let authority = base.authority().map_or("", |authority| authority.as_str());
    let has_scheme = location.split(['/', '?', '#']).next().is_some_and(|segment| segment.contains(':'));
    parse_url(&match location.as_bytes() {
        _ if has_scheme => location.into(),
        [b'/', b'/', ..] => format!("http:{location}"),
        [b'/', ..] => format!("http://{authority}{location}"),
        [b'?', ..] => format!("http://{authority}{}{location}", base.path()),
        _ => format!("http://{authority}{}/{location}", base.path().rsplit_once('/').unwrap_or_default().0),
    })
}

fn is_local_address(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() || address.is_unspecified() || address.is_link_local(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unspecified() || address.is_unicast_link_local(),
    }
}
