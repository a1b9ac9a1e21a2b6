//! The packet sources and sinks of one worker.

use std::sync::Arc;

use sprat_packet_io::socket::{Destination, Socket};
use sprat_packet_io::{OuterIo, tun};

/// The TUN queues and sockets of one worker.
pub struct WorkerIo<I = tun::Queue, O = Socket> {
    /// Indexed by interface. The entry of a removed interface is `None`.
    pub tun_queues: Vec<Option<Arc<I>>>,
    /// The offloads that all of `tun_queues` have.
    pub offloads: tun::Offloads,
    /// One socket of each kind. The UDP sockets belong to this worker, and the raw sockets are shared by all workers.
    pub sockets: Vec<Arc<O>>,
    /// Whether this is the one worker that reads the raw sockets.
    pub is_raw_socket_reader: bool,
}

impl<I, O: OuterIo> WorkerIo<I, O> {
    /// Returns the queue of `interface`, which must exist.
    #[inline]
    pub(crate) fn get_tun_queue(&self, interface: usize) -> &Arc<I> {
        self.tun_queues[interface].as_ref().expect("workers are replaced before the SAD refers to a new interface")
    }

    /// Returns the socket whose IP version and encapsulation match `destination`.
    pub(crate) fn find_socket(&self, destination: &Destination) -> Option<&O> {
        self.sockets.iter().map(Arc::as_ref).find(|socket| socket.kind() == destination.kind())
    }
}

/// The packets that may remain queued in a source after one batch was read from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Backlog {
    None,
    SmallPackets,
    LargePackets,
}
