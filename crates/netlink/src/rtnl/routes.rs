//! Routes. They are read and written without the library's connection, which is too slow for a full routing table.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use futures_util::TryStreamExt;
use ipnet::IpNet;
use nix::libc;
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_core::Emitable;
use rtnetlink::packet_route::route::{RouteAttribute, RouteMessage, RouteProtocol, RouteScope, RouteType};

use super::{Netlink, to_io_error};
use crate::raw::{AttributeReader, AttributeWriter, RawSocket, RequestBatch, parse_error};

/// One route, or one next hop of a multipath route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// The routing table's ID.
    pub table: u32,
    /// The destination prefix.
    pub subnet: IpNet,
    /// Of two routes to one prefix, the kernel uses the one with the lower metric.
    pub metric: u32,
    /// What the kernel does with a matching packet.
    pub target: Target,
    /// Whether its protocol says that it came from DHCP or from a router advertisement.
    pub is_dynamic: bool,
}

/// The type of a route, with its next hop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Sends the packet on a link, with no gateway.
    Link {
        /// The link's index.
        index: u32,
        /// The preferred source address.
        source: Option<IpAddr>,
        /// With link scope, the kernel also uses the route to resolve the gateway of a new IPv4 route.
        has_link_scope: bool,
    },
    /// Sends the packet to a gateway. Such routes are only read.
    Gateway {
        /// The index of the gateway's link.
        index: u32,
        /// Not read for a multipath route, nor if its IP version differs from the route's.
        address: Option<IpAddr>,
    },
    /// Continues with the next routing rule, as if this table had no route.
    Throw,
    /// Rejects the packet with `EHOSTUNREACH`.
    Unreachable,
}

/// A route dump in progress, which the caller reads one datagram at a time.
pub struct RouteDump(RawSocket);

/// The ID of the main routing table.
pub const MAIN_TABLE: u32 = libc::RT_TABLE_MAIN as u32;
/// The ID of the table that holds the host's own addresses.
pub const LOCAL_TABLE: u32 = libc::RT_TABLE_LOCAL as u32;
/// Small enough that the socket's receive buffer holds an error for each route.
const ROUTES_PER_BATCH: usize = 128;
/// The size of `struct rtmsg`.
const HEADER_LEN: usize = 12;
const RTA_VIA: u16 = 18;
const RTPROT_RA: u8 = 9;
const RTPROT_DHCP: u8 = 16;

impl Route {
    /// Creates a route that did not come from DHCP or a router advertisement.
    pub fn new(table: u32, subnet: IpNet, metric: u32, target: Target) -> Self {
        Self { table, subnet, metric, target, is_dynamic: false }
    }

    /// Returns the index of the output link, if the route forwards packets.
    pub fn get_link_index(&self) -> Option<u32> {
        match self.target {
            Target::Link { index, .. } | Target::Gateway { index, .. } => Some(index),
            Target::Throw | Target::Unreachable => None,
        }
    }
}

impl RouteDump {
    /// Starts a dump of `table`, or of all tables. The kernel does not traverse the other tables.
    pub fn start(table: Option<u32>) -> io::Result<Self> {
        let socket = RawSocket::open(libc::NETLINK_ROUTE, 0)?;
        let mut filter = AttributeWriter::new();
        if let Some(table) = table {
            socket.enable_dump_filters()?;
            filter = filter.with_bytes(libc::RTA_TABLE, &table.to_ne_bytes());
        }
        // Address family 0 selects IPv4 and IPv6, and makes a missing table an empty one.
        socket.start_dump(libc::RTM_GETROUTE, &[&[0; HEADER_LEN], &filter.0])?;
        Ok(Self(socket))
    }

    /// Passes the routes of the next datagram to `handle_route`. Returns false once the dump is complete.
    pub fn read_batch(&mut self, mut handle_route: impl FnMut(Route)) -> io::Result<bool> {
        let (mut is_complete, mut failure) = (false, None);
        let has_datagram = self.0.receive_datagram(|kind, _, body| match kind.into() {
            libc::NLMSG_DONE | libc::NLMSG_ERROR => (is_complete, failure) = (true, parse_error(kind, body)),
            _ => _ = parse_route(body, &mut handle_route),
        })?;
        failure.map_or(Ok(has_datagram && !is_complete), Err)
    }
}

/// Returns the routes of `table`, or of all tables.
pub fn list_routes(table: Option<u32>) -> io::Result<Vec<Route>> {
    let (mut dump, mut routes) = (RouteDump::start(table)?, Vec::new());
    while dump.read_batch(|route| routes.push(route))? {}
    // A kernel without multiple tables answers every request with the main table.
    routes.retain(|route| table.is_none_or(|table| route.table == table));
    Ok(routes)
}

impl Netlink {
    /// Returns the index of the link by which a packet with `mark` would leave.
    pub async fn find_output_link(&self, local: Option<IpAddr>, remote: IpAddr, mark: u32) -> io::Result<Option<u32>> {
        let prefix_len = IpNet::from(remote).prefix_len();
        let mut request = RouteMessageBuilder::<IpAddr>::new().destination_prefix(remote, prefix_len).mark(mark);
        if let Some(local) = local {
            request = request.source_prefix(local, prefix_len);
        }
        let lookup = self.0.route().lookup(request.build()).map_err(to_io_error)?;
        let response = lookup.execute().try_next().await.map_err(to_io_error)?;
        let get_link = |attribute| if let RouteAttribute::Oif(link) = attribute { Some(link) } else { None };
        Ok(response.into_iter().flat_map(|route| route.attributes).find_map(get_link))
    }
}

/// Adds each route, replacing any with the same table, prefix and metric. A failure does not stop the other routes.
pub fn replace_routes(routes: &[Route]) -> io::Result<()> {
    send_route_requests(routes, libc::RTM_NEWROUTE, libc::NLM_F_CREATE | libc::NLM_F_REPLACE)
}

/// Deletes each route that exists. A failure does not stop the other routes.
pub fn delete_routes(routes: &[Route]) -> io::Result<()> {
    send_route_requests(routes, libc::RTM_DELROUTE, 0)
}

fn send_route_requests(routes: &[Route], kind: u16, flags: i32) -> io::Result<()> {
    let socket = RawSocket::open(libc::NETLINK_ROUTE, 0)?;
    // systemd-networkd deletes every route that it did not create, unless its protocol is `kernel`.
    let protocol = if kind == libc::RTM_NEWROUTE { RouteProtocol::Kernel } else { RouteProtocol::Unspec };
    let mut result = Ok(());
    for batch in routes.chunks(ROUTES_PER_BATCH) {
        let mut requests = RequestBatch::default();
        for route in batch {
            let mut body = Vec::new();
            build_message(route, protocol).emit(&mut body).map_err(io::Error::other)?;
            requests.push(kind, flags, &[&body]);
        }
        let mut failures = socket.send(&requests)?.into_iter();
        if let Some((index, error)) = failures.find(|(_, error)| !is_already_gone(error)) {
            result = result.and(Err(io::Error::new(error.kind(), format!("{}: {error}", batch[index].subnet))));
        }
    }
    result
}

/// Whether the error says that the route, or its link, no longer exists.
fn is_already_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENODEV | libc::ENETDOWN))
}

fn build_message(route: &Route, protocol: RouteProtocol) -> RouteMessage {
    let builder =
        RouteMessageBuilder::<IpAddr>::new_static().table_id(route.table).priority(route.metric).protocol(protocol);
    let mut builder = builder.destination_prefix(route.subnet.addr(), route.subnet.prefix_len());
    match route.target {
        Target::Throw => builder = builder.kind(RouteType::Throw),
        // Its scope stays global, so the kernel ignores it when it resolves a new route's gateway.
        Target::Unreachable => builder = builder.kind(RouteType::Unreachable),
        Target::Gateway { index, .. } => builder = builder.output_interface(index),
        Target::Link { index, source, has_link_scope } => {
            builder = builder.output_interface(index);
            if has_link_scope {
                builder = builder.scope(RouteScope::Link);
            }
            if let Some(source) = source {
                builder = builder.pref_source(source);
            }
        }
    }
    builder.build()
}

/// Parses a `struct rtmsg` and its attributes, and calls `handle_route` once for each next hop. Returns `None` for
/// other address families and route types.
pub(super) fn parse_route(body: &[u8], mut handle_route: impl FnMut(Route)) -> Option<()> {
    let (header, attributes) = body.split_first_chunk::<HEADER_LEN>()?;
    let &[family, prefix_len, _, _, table, protocol, scope, kind, ..] = header;
    // The kernel lists a cached path MTU as if it were a host route.
    if u32::from_ne_bytes(*header.last_chunk()?) & libc::RTM_F_CLONED != 0 {
        return None;
    }
    let mut destination: IpAddr = match family.into() {
        libc::AF_INET => Ipv4Addr::UNSPECIFIED.into(),
        libc::AF_INET6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    let (mut table, mut metric, mut source, mut gateway) = (table.into(), 0, None, None);
    let (mut link_index, mut next_hops, mut has_gateway) = (None, &[][..], false);
    for (attribute, AttributeReader(value)) in AttributeReader(attributes).iter() {
        let parse_number = || value.try_into().ok().map(u32::from_ne_bytes);
        match attribute {
            libc::RTA_TABLE => table = parse_number()?,
            libc::RTA_PRIORITY => metric = parse_number()?,
            libc::RTA_DST => destination = parse_address(value)?,
            libc::RTA_OIF => link_index = parse_number(),
            libc::RTA_PREFSRC => source = parse_address(value),
            libc::RTA_GATEWAY | RTA_VIA => (has_gateway, gateway) = (true, parse_address(value)),
            libc::RTA_MULTIPATH => next_hops = value,
            _ => {}
        }
    }
    let subnet = IpNet::new(destination, prefix_len).ok()?;
    let is_dynamic = matches!(protocol, RTPROT_RA | RTPROT_DHCP);
    let mut emit = |target| handle_route(Route { table, subnet, metric, target, is_dynamic });
    match (kind, link_index) {
        (libc::RTN_THROW, _) => emit(Target::Throw),
        (libc::RTN_UNREACHABLE, _) => emit(Target::Unreachable),
        (libc::RTN_UNICAST, Some(index)) if has_gateway => emit(Target::Gateway { index, address: gateway }),
        (libc::RTN_UNICAST, Some(index)) => {
            emit(Target::Link { index, source, has_link_scope: scope == libc::RT_SCOPE_LINK });
        }
        (libc::RTN_UNICAST, None) => {
            // Each `struct rtnexthop` has its length, two bytes of flags and weight, and the link's index.
            while let Some(hop) = next_hops.first_chunk::<8>() {
                emit(Target::Gateway { index: u32::from_ne_bytes(*hop.last_chunk()?), address: None });
                let len = usize::from(u16::from_ne_bytes(*hop.first_chunk()?)).max(hop.len());
                next_hops = next_hops.get(len.next_multiple_of(4)..)?;
            }
        }
        _ => return None,
    }
    Some(())
}

fn parse_address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use rtnetlink::RouteNextHopBuilder;

    use super::*;

    fn encode(message: &RouteMessage) -> Vec<u8> {
        let mut body = Vec::new();
        message.emit(&mut body).unwrap();
        body
    }

    fn parse_all(body: &[u8]) -> Vec<Route> {
        let mut routes = Vec::new();
        parse_route(body, |route| routes.push(route));
        routes
    }

    fn build_multipath_message() -> RouteMessage {
        let next_hops = [3, 9].map(|index| RouteNextHopBuilder::new_ipv4().interface(index).via([192, 0, 2, 1].into()));
        let builder = RouteMessageBuilder::<Ipv4Addr>::new_static().protocol(RouteProtocol::Dhcp);
        builder.multipath(next_hops.map(RouteNextHopBuilder::build).into()).build()
    }

    #[test]
    fn routes_encoded_by_the_library_parse_unchanged() {
        for (subnet, source) in [("10.2.0.0/16", "10.1.0.1"), ("fd00:2::/64", "fd00:1::1")] {
            let link = Target::Link { index: 7, source: source.parse().ok(), has_link_scope: true };
            for target in [link, Target::Throw, Target::Unreachable] {
                let route = Route::new(7296, subnet.parse().unwrap(), 2, target);
                assert_eq!(parse_all(&encode(&build_message(&route, RouteProtocol::Kernel))), [route]);
            }
        }
    }

    #[test]
    fn multipath_route_yields_each_next_hop() {
        let expected = [3, 9].map(|index| Route {
            is_dynamic: true,
            ..Route::new(MAIN_TABLE, IpNet::default(), 0, Target::Gateway { index, address: None })
        });
        assert_eq!(parse_all(&encode(&build_multipath_message())), expected);
    }

    #[test]
    fn corrupt_message_yields_no_more_routes_than_it_can_hold() {
        let (body, mut random) = (encode(&build_multipath_message()), StdRng::seed_from_u64(7296));
        for _ in 0..10_000 {
            let mut corrupt = body[..random.random_range(1..=body.len())].to_vec();
            let index = random.random_range(0..corrupt.len());
            corrupt[index] = random.random_range(0..32);
            assert!(parse_all(&corrupt).len() <= corrupt.len() / 8);
        }
    }
}
