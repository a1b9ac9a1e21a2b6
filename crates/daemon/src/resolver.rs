//! Resolves a peer's name, even when the route to the name servers leads into a tunnel that is down.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::future::{join, select_ok};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, TYPE};
use sprat_privsep::MonitorClient;
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

/// Each lookup occupies one of the runtime's blocking threads, and an unreachable resolver must leave some for other
/// work.
static LOOKUP_THREADS: Semaphore = Semaphore::const_new(sprat_privsep::runtime::MAX_BLOCKING_THREADS - 8);
/// Limits the direct lookups, each of which holds descriptors.
static DIRECT_LOOKUPS: Semaphore = Semaphore::const_new(32);

/// The time allowed for `/etc/hosts`, or for a response through a tunnel that is up.
const DIRECT_QUERY_DELAY: Duration = Duration::from_millis(300);
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

/// Tries the system's resolver first. Its sockets have no mark, so if it is slow or fails, the name servers are queried
/// directly through marked sockets.
pub async fn resolve_name(monitor: &MonitorClient, name: &str) -> io::Result<Vec<IpAddr>> {
    let mut by_system = std::pin::pin!(query_system_resolver(name));
    let directly = async {
        sleep(DIRECT_QUERY_DELAY).await;
        query_directly(monitor, name).await
    };
    let mut directly = std::pin::pin!(directly);
    tokio::select! {
        answer = &mut by_system => match answer {
            Err(error) => directly.await.ok_or(error),
            found => found,
        },
        answer = &mut directly => match answer {
            Some(found) => Ok(found),
            None => by_system.await,
        },
    }
}

/// Uses only the system's resolver, whose queries follow the tunnels' policy like any traffic of the host.
pub async fn query_system_resolver(name: &str) -> io::Result<Vec<IpAddr>> {
    let (thread, name) = (LOOKUP_THREADS.acquire().await, name.to_owned());
    let lookup = tokio::task::spawn_blocking(move || {
        // The lookup cannot be cancelled, so the thread holds the permit until it ends.
        let _thread = thread;
        std::net::ToSocketAddrs::to_socket_addrs(&(name, 0))
    });
    Ok(lookup.await??.map(|found: SocketAddr| found.ip()).collect())
}

async fn query_directly(monitor: &MonitorClient, name: &str) -> Option<Vec<IpAddr>> {
    let _permit = DIRECT_LOOKUPS.acquire().await;
    let query_all = async |kind| {
        let sockets = monitor.open_resolvers().await.ok().filter(|sockets| !sockets.is_empty())?;
        let first = select_ok(sockets.into_iter().map(|socket| Box::pin(query_server(socket, name, kind))));
        Some(timeout(QUERY_TIMEOUT, first).await.ok()?.ok()?.0)
    };
    let (ipv4, ipv6) = join(query_all(TYPE::A), query_all(TYPE::AAAA)).await;
    Some(ipv4.into_iter().chain(ipv6).flatten().collect()).filter(|found: &Vec<_>| !found.is_empty())
}

/// A forged response can only misdirect an IKE_SA_INIT request, because IKE authenticates the peer.
async fn query_server(socket: std::net::UdpSocket, name: &str, kind: TYPE) -> io::Result<Vec<IpAddr>> {
    let socket = UdpSocket::from_std(socket)?;
    let mut query = Packet::new_query(rand::random());
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(
        Name::new(name).map_err(io::Error::other)?,
        kind.into(),
        CLASS::IN.into(),
        false,
    ));
    socket.send(&query.build_bytes_vec().map_err(io::Error::other)?).await?;
    // RFC 1035, 4.2.1.
    let mut buffer = [0; 512];
    loop {
        let len = socket.recv(&mut buffer).await?;
        match parse_addresses(&buffer[..len], query.id()) {
            Some(found) if found.is_empty() => return Err(io::ErrorKind::NotFound.into()),
            Some(found) => return Ok(found),
            None => {}
        }
    }
}

/// Returns `None` if `datagram` is not the response to the query `id`.
fn parse_addresses(datagram: &[u8], id: u16) -> Option<Vec<IpAddr>> {
    let answer = Packet::parse(datagram).ok().filter(|it| it.id() == id && it.has_flags(PacketFlag::RESPONSE))?;
    let address = |data: &RData<'_>| match data {
        RData::A(record) => Some(record.address.to_be_bytes().into()),
        RData::AAAA(record) => Some(record.address.to_be_bytes().into()),
        _ => None,
    };
    Some(answer.answers.iter().filter_map(|record| address(&record.rdata)).collect())
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn response_with_cname_parses_and_corruption_is_tolerated() {
        let answer = b"\x12\x34\x81\x80\0\x01\0\x02\0\0\0\0\x03vpn\x07example\0\0\x01\0\x01\
            \xc0\x0c\0\x05\0\x01\0\0\0\x3c\0\x05\x02gw\xc0\x10\
            \xc0\x29\0\x01\0\x01\0\0\0\x3c\0\x04\xc0\0\x02\x02";
        assert_eq!(parse_addresses(answer, 0x1234), Some(vec![[192, 0, 2, 2].into()]));
        assert_eq!(parse_addresses(answer, 0x1235), None);

        let mut random = StdRng::seed_from_u64(53);
        for _ in 0..50_000 {
            let mut corrupted = answer[..random.random_range(answer.len() - 20..=answer.len())].to_vec();
            for _ in 0..random.random_range(1..4) {
                let index = random.random_range(0..corrupted.len());
                corrupted[index] = random.random();
            }
            assert!(parse_addresses(&corrupted, 0x1234).is_none_or(|found| found.len() <= 2));
        }
    }
}
