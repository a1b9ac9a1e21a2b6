//! Links, addresses, routes and rules, through rtnetlink.

mod notifications;
mod routes;
mod rules;

use std::io;

use futures_util::{Stream, TryStreamExt};
use ipnet::IpNet;
use nix::libc;
pub use notifications::{Notification, NotificationListener};
pub use routes::{LOCAL_TABLE, MAIN_TABLE, Route, RouteDump, Target, delete_routes, list_routes, replace_routes};
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope};
use rtnetlink::packet_route::link::{
    AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoData, InfoKind, InfoTun, InfoVeth, LinkAttribute, LinkFlags,
    LinkInfo, LinkLayerType, LinkMessage, TunType,
};
use rtnetlink::{Handle, LinkMessageBuilder, LinkUnspec, LinkVeth};
pub use rules::{Action, Rule, Selector};

use crate::raw::{AttributeWriter, RawSocket, RequestBatch};

/// An rtnetlink connection. It needs a tokio runtime, and acts on the namespace of the thread that opened it.
#[derive(Clone)]
pub struct Netlink(Handle);

/// A network interface.
#[derive(Clone, Debug, Default)]
pub struct Link {
    /// The interface index.
    pub index: u32,
    /// The interface name.
    pub name: String,
    /// The interface alias, or an empty string.
    pub alias: String,
    /// Whether the link is administratively up.
    pub is_up: bool,
    /// Whether it is the loopback interface.
    pub is_loopback: bool,
    /// An Ethernet or wireless interface, but not one of the placeholders that loading a kernel module creates.
    pub can_be_lan: bool,
    /// A port of a bridge, a bond or a VRF.
    pub has_controller: bool,
    /// The index of the link in this namespace that this one is stacked on, as a VLAN is on its trunk.
    pub parent_index: Option<u32>,
    /// The interface group; 0 by default.
    pub group: u32,
    /// Whether it is a TUN device.
    pub is_tun: bool,
    /// A TUN device that was created with `IFF_MULTI_QUEUE`.
    pub is_multi_queue: bool,
    /// A TUN device that no process has open.
    pub is_idle_tun: bool,
}

/// An IP address that is assigned to a link.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    /// The link's index.
    pub link: u32,
    /// The local address, with its prefix length.
    pub address: IpNet,
    /// The network that the address attaches the host to. On a point-to-point link it is the peer's.
    pub network: IpNet,
    /// It has a finite lifetime, as an address from DHCP or SLAAC does.
    pub is_dynamic: bool,
    /// Duplicate address detection has not completed, so it cannot be a packet's source yet.
    pub is_tentative: bool,
    /// Whether its scope is global.
    pub is_global: bool,
}

impl Netlink {
    /// Opens a connection, and spawns the task that drives it.
    pub fn connect() -> io::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    /// Sets the link administratively up.
    pub async fn set_link_up(&self, index: u32) -> io::Result<()> {
        self.set_link(LinkUnspec::new_with_ifindex(index).up()).await
    }

    /// Sets the link's MTU.
    pub async fn set_mtu(&self, index: u32, mtu: usize) -> io::Result<()> {
        self.set_link(LinkUnspec::new_with_ifindex(index).mtu(mtu as u32)).await
    }

    /// Turns the link's carrier on or off.
    pub async fn set_carrier(&self, index: u32, on: bool) -> io::Result<()> {
        self.set_link(LinkUnspec::new_with_ifindex(index).carrier(on)).await
    }

    /// Returns the link with this index, if there is one.
    pub async fn get_link(&self, index: u32) -> io::Result<Option<Link>> {
        Ok(self.get_link_message(index).await?.map(parse_link))
    }

    /// Moves the link to an interface group, which routing rules can test.
    pub async fn set_group(&self, index: u32, group: u32) -> io::Result<()> {
        self.set_link(LinkUnspec::new_with_ifindex(index).link_group(group)).await
    }

    /// Returns every link in the namespace.
    pub async fn list_links(&self) -> io::Result<Vec<Link>> {
        collect_dump(|| self.0.link().dump().execute().map_ok(parse_link)).await
    }

    /// Sets the link's alias.
    pub async fn set_alias(&self, index: u32, alias: &str) -> io::Result<()> {
        self.set_link(LinkUnspec::new_with_ifindex(index).alias(alias)).await
    }

    /// Deletes the link if it exists.
    pub async fn delete_link(&self, index: u32) -> io::Result<()> {
        ignore_errno(libc::ENODEV, self.0.link().del_ifindex(index).execute().await)
    }

    /// Stops the kernel from generating an IPv6 link-local address, so that it sends no IPv6 packets of its own on the
    /// link.
    pub async fn disable_link_local_address(&self, index: u32) -> io::Result<()> {
        let mode = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        self.set_link(LinkUnspec::new_with_ifindex(index).append_attribute(LinkAttribute::AfSpecUnspec(vec![mode])))
            .await
    }

    /// Creates a veth pair with both ends named `name`. The peer is in the namespace of the thread `peer_thread_id`.
    pub async fn add_veth(&self, name: &str, peer_thread_id: u32) -> io::Result<()> {
        let peer = LinkUnspec::new_with_name(name).setns_by_pid(peer_thread_id).build();
        let local = LinkMessageBuilder::<LinkVeth>::new_with_info_kind(InfoKind::Veth).name(name);
        self.0
            .link()
            .add(local.set_info_data(InfoData::Veth(vec![InfoVeth::Peer(peer)])).build())
            .execute()
            .await
            .map_err(to_io_error)
    }

    /// Returns the number of packets dropped because the link's transmit queue was full.
    pub async fn count_transmit_drops(&self, index: u32) -> io::Result<u64> {
        let dropped =
            |attribute| if let LinkAttribute::Stats64(stats) = attribute { Some(stats.tx_dropped) } else { None };
        Ok(self
            .get_link_message(index)
            .await?
            .into_iter()
            .flat_map(|link| link.attributes)
            .find_map(dropped)
            .unwrap_or(0))
    }

    /// Assigns `address` to the link.
    pub async fn add_address(&self, index: u32, address: IpNet) -> io::Result<()> {
        self.0.address().add_ip(index, address.addr(), address.prefix_len()).execute().await.map_err(to_io_error)
    }

    /// Removes `address` from the link, if the link has it.
    pub async fn delete_address(&self, index: u32, address: IpNet) -> io::Result<()> {
        ignore_errno(
            libc::EADDRNOTAVAIL,
            self.0.address().del_ip(index, address.addr(), address.prefix_len()).execute().await,
        )
    }

    /// Returns the addresses of every link, in the kernel's order.
    pub async fn list_addresses(&self) -> io::Result<Vec<Address>> {
        let messages = collect_dump(|| self.0.address().dump().execute()).await?;
        Ok(messages.into_iter().filter_map(parse_address).collect())
    }

    async fn get_link_message(&self, index: u32) -> io::Result<Option<LinkMessage>> {
        self.0.link().dump().match_ifindex(index).execute().try_next().await.map_err(to_io_error)
    }

    async fn set_link(&self, link: LinkMessageBuilder<LinkUnspec>) -> io::Result<()> {
        self.0.link().set(link.build()).execute().await.map_err(to_io_error)
    }
}

/// Sets the link's `src_valid_mark`, which works where /proc/sys is read-only too.
pub fn enable_src_valid_mark(index: u32) -> io::Result<()> {
    const IFLA_INET_CONF: u16 = 1;
    const IPV4_DEVCONF_SRC_VMARK: u16 = 24;
    let setting = AttributeWriter::new().with_bytes(IPV4_DEVCONF_SRC_VMARK, &1u32.to_ne_bytes());
    let family = AttributeWriter::new()
        .with_nested(libc::AF_INET as u16, &AttributeWriter::new().with_nested(IFLA_INET_CONF, &setting));
    let mut requests = RequestBatch::default();
    let header = [0, index, 0, 0].map(u32::to_ne_bytes);
    requests.push(
        libc::RTM_SETLINK,
        0,
        &[header.as_flattened(), &AttributeWriter::new().with_nested(libc::IFLA_AF_SPEC, &family).0],
    );
    RawSocket::open(libc::NETLINK_ROUTE, 0)?.send(&requests)?.pop().map_or(Ok(()), |(_, error)| Err(error))
}

fn parse_link(LinkMessage { header, attributes, .. }: LinkMessage) -> Link {
    let mut link = Link {
        index: header.index,
        is_up: header.flags.contains(LinkFlags::Up),
        is_loopback: header.flags.contains(LinkFlags::Loopback),
        can_be_lan: header.link_layer_type == LinkLayerType::Ether,
        ..Link::default()
    };
    let (mut infos, mut has_carrier, mut is_parent_elsewhere) = (Vec::new(), false, false);
    for attribute in attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name,
            LinkAttribute::IfAlias(alias) => link.alias = alias,
            LinkAttribute::Controller(_) => link.has_controller = true,
            LinkAttribute::Link(index) => link.parent_index = Some(index),
            LinkAttribute::LinkNetNsId(_) => is_parent_elsewhere = true,
            LinkAttribute::Group(group) => link.group = group,
            LinkAttribute::Carrier(is_on) => has_carrier = is_on,
            LinkAttribute::LinkInfo(list) => infos = list,
            _ => {}
        }
    }
    link.parent_index = link.parent_index.filter(|_| !is_parent_elsewhere);
    for info in infos {
        match info {
            LinkInfo::Kind(kind) if matches!(kind.to_string().as_str(), "dummy" | "ifb" | "gretap" | "erspan") => {
                link.can_be_lan = false;
            }
            LinkInfo::Data(InfoData::Tun(details)) if details.contains(&InfoTun::Type(TunType::Tun)) => {
                link.is_tun = true;
                link.is_multi_queue = details.contains(&InfoTun::MultiQueue(true));
                // The kernel counts queues only for a multi-queue device. The other kind loses its carrier when closed.
                link.is_idle_tun =
                    if link.is_multi_queue { details.contains(&InfoTun::NumQueues(0)) } else { !has_carrier };
            }
            _ => {}
        }
    }
    link
}

fn parse_address(message: AddressMessage) -> Option<Address> {
    // On a point-to-point link, `Address` is the peer's address and `Local` is the host's.
    let local_address = message.attributes.iter().fold(None, |local_address, attribute| match attribute {
        AddressAttribute::Local(address) => Some(*address),
        AddressAttribute::Address(address) => local_address.or(Some(*address)),
        _ => local_address,
    })?;
    let peer_address = message.attributes.iter().find_map(|attribute| match attribute {
        AddressAttribute::Address(address) if *address != local_address => Some(*address),
        _ => None,
    });
    Some(Address {
        network: IpNet::new(peer_address.unwrap_or(local_address), message.header.prefix_len).ok()?.trunc(),
        is_dynamic: !message.header.flags.contains(AddressHeaderFlags::Permanent),
        link: message.header.index,
        address: IpNet::new(local_address, message.header.prefix_len).ok()?,
        is_tentative: message.header.flags.contains(AddressHeaderFlags::Tentative),
        is_global: message.header.scope == AddressScope::Universe,
    })
}

/// Collects the stream that `start_dump` returns, and restarts a dump that a concurrent change interrupted.
async fn collect_dump<T, S>(start_dump: impl Fn() -> S) -> io::Result<Vec<T>>
where
    S: Stream<Item = Result<T, rtnetlink::Error>>,
{
    const MAX_ATTEMPTS: usize = 100;
    let mut attempt_count = 1;
    loop {
        match start_dump().try_collect().await {
            Err(rtnetlink::Error::IncompleteDump) if attempt_count < MAX_ATTEMPTS => attempt_count += 1,
            result => return result.map_err(to_io_error),
        }
    }
}

/// Treats `ignored_errno`, which means that the desired state already exists, as success.
fn ignore_errno(ignored_errno: i32, result: Result<(), rtnetlink::Error>) -> io::Result<()> {
    result
        .map_err(to_io_error)
        .or_else(|error| if error.raw_os_error() == Some(ignored_errno) { Ok(()) } else { Err(error) })
}

fn to_io_error(error: rtnetlink::Error) -> io::Error {
    match error {
        rtnetlink::Error::NetlinkError(message) => message.to_io(),
        other => io::Error::other(other),
    }
}
