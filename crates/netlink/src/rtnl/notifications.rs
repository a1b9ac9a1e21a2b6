//! Notifications of changes to links, addresses, rules and routes.

use std::io;

use nix::libc;
use tokio::io::unix::AsyncFd;

use super::routes::{Route, parse_route};
use crate::raw::RawSocket;

/// A change to the host's network.
#[derive(Clone, Copy, Debug)]
pub enum Notification {
    /// A route was added or replaced.
    RouteAdded(Route),
    /// A route was deleted. The kernel does not report the IPv4 routes that it deletes with a link or an address.
    RouteDeleted(Route),
    /// The socket overflowed, so an unknown number of route notifications were lost.
    RoutesLost,
    /// A link, an address or a routing rule changed.
    Other,
}

/// Receives [`Notification`]s. Needs a tokio runtime.
pub struct NotificationListener {
    /// Separate from `others`, so that a link event does not queue behind a routing daemon's updates.
    routes: AsyncFd<RawSocket>,
    others: AsyncFd<RawSocket>,
}

/// Holds about 10,000 route notifications.
const ROUTE_BUFFER_BYTES: usize = 8 << 20;
/// Bounds the duration of one call of [`NotificationListener::read_pending`].
const MAX_DATAGRAMS_PER_READ: usize = 1024;

impl NotificationListener {
    /// Subscribes in the network namespace of the calling thread.
    pub fn open() -> io::Result<Self> {
        let subscribe =
            |groups: &[u32]| RawSocket::open(libc::NETLINK_ROUTE, groups.iter().map(|group| 1 << (group - 1)).sum());
        let routes = subscribe(&[libc::RTNLGRP_IPV4_ROUTE, libc::RTNLGRP_IPV6_ROUTE])?;
        routes.set_receive_buffer(ROUTE_BUFFER_BYTES)?;
        let others = subscribe(&[
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV6_IFADDR,
            libc::RTNLGRP_IPV4_RULE,
            libc::RTNLGRP_IPV6_RULE,
        ])?;
        Ok(Self { routes: routes.register()?, others: others.register()? })
    }

    /// Waits for notifications, and passes a bounded number of them to `handle`. Cancel safe.
    pub async fn receive(&self, handle: impl FnMut(Notification)) -> io::Result<()> {
        let mut readiness = tokio::select! {
            biased;
            readiness = self.others.readable() => readiness,
            readiness = self.routes.readable() => readiness,
        }?;
        if self.read_pending(handle) {
            readiness.clear_ready();
        }
        Ok(())
    }

    /// Passes a bounded number of queued notifications to `handle`. Returns true if none remains.
    pub fn read_pending(&self, mut handle: impl FnMut(Notification)) -> bool {
        let are_others_drained = drain_socket(self.others.get_ref(), Notification::Other, &mut handle);
        drain_socket(self.routes.get_ref(), Notification::RoutesLost, &mut handle) && are_others_drained
    }
}

/// Returns true if the socket has no more datagrams.
fn drain_socket(socket: &RawSocket, on_overflow: Notification, handle: &mut impl FnMut(Notification)) -> bool {
    for _ in 0..MAX_DATAGRAMS_PER_READ {
        let has_datagram = socket.receive_datagram(|kind, _, body| match kind {
            libc::RTM_NEWROUTE => _ = parse_route(body, |route| handle(Notification::RouteAdded(route))),
            libc::RTM_DELROUTE => _ = parse_route(body, |route| handle(Notification::RouteDeleted(route))),
            _ => handle(Notification::Other),
        });
        match has_datagram {
            Ok(true) => {}
            Ok(false) => return true,
            Err(_) => handle(on_overflow),
        }
    }
    false
}
