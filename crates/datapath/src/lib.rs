//! The worker threads that forward packets. One thread runs every stage for a packet:
//!
//! ```text
//! TUN    -> segment (GSO) -> select SA -> encapsulate -> seal           -> socket
//! socket -> look up SA    -> open      -> decapsulate -> coalesce (GRO) -> TUN
//! ```
//!
//! No stage allocates per packet. The control plane publishes [`SecurityDatabases`], and the workers send it
//! [`WorkerEvent`]s.
#![warn(missing_docs)]

mod busy_poll;
mod completion_mode;
mod databases;
mod drops;
mod heap;
mod inbound;
mod outbound;
mod pending_spi;
mod poller;
mod quota;
mod sa_pair;
mod sad;
mod sealer;
mod sharded_map;
mod shared_state;
mod unreserved;
mod worker;
mod worker_event;
mod worker_io;
mod worker_pool;

pub use completion_mode::CompletionMode;
pub use databases::SecurityDatabases;
pub use drops::{DropCause, DropCounters};
pub use sa_pair::{SaPair, TunnelBinding};
pub use sad::Sad;
pub use shared_state::SharedState;
pub use worker_event::{IkeDatagram, SaEvent, UnknownSpiEvent, WorkerEvent, WorkerEventReceiver, WorkerEventSender};
use worker_io::Backlog;
pub use worker_io::WorkerIo;
pub use worker_pool::WorkerPool;

#[cfg(test)]
mod tests;
