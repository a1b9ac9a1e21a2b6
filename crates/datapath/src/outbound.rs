//! The first half of the outbound path: read from the TUN device, segment, select the SA, and enforce the MTU.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use sprat_crypto::Backend;
use sprat_ip::{IPV6_MIN_MTU, IpHeader, Ipv4Fragments};
use sprat_ipsec::Flow;
use sprat_packet_io::offload::{GsoPacket, VirtioHeader};
use sprat_packet_io::tun::MAX_READ;
use sprat_packet_io::{InnerIo, OuterIo};

use super::sealer::Sealer;
use super::{Backlog, CompletionMode, DropCause, SaPair, SharedState, WorkerIo};

/// One worker's outbound path.
pub struct OutboundPath<'a, I, O: OuterIo> {
    shared: &'a SharedState,
    io: &'a WorkerIo<I, O>,
    sealer: Sealer<'a, I, O>,
    read_buffer: Box<[u8; MAX_READ]>,
    oversized: OversizedPacketHandler,
}

/// The slow path for packets that exceed the tunnel MTU.
struct OversizedPacketHandler {
    packet: Box<[u8]>,
    /// Rate-limits ICMP errors (RFC 4443 section 2.4). One may be sent for each `ERROR_INTERVAL` elapsed since this
    /// time.
    credit_since: Instant,
}

/// Equals the maximum number of segments in one GSO send.
const MAX_READS_PER_BATCH: usize = 64;
const ERROR_INTERVAL: Duration = Duration::from_micros(100);
const ERROR_BURST: u32 = 2000;

impl<'a, I: InnerIo, O: OuterIo> OutboundPath<'a, I, O> {
    pub fn new(
        shared: &'a SharedState,
        io: &'a WorkerIo<I, O>,
        backend: &dyn Backend,
        completion_mode: CompletionMode,
    ) -> Self {
        let oversized =
            OversizedPacketHandler { packet: vec![0; MAX_READ].into(), credit_since: get_earliest_credit_time() };
        Self {
            shared,
            io,
            sealer: Sealer::new(shared, io, backend, completion_mode),
            read_buffer: Box::new([0; MAX_READ]),
            oversized,
        }
    }

    /// Reads one batch from `interface` and submits it.
    pub fn process_batch(&mut self, interface: usize) -> io::Result<Backlog> {
        let (databases, tun) = (self.shared.databases.load(), self.io.get_tun_queue(interface));
        let mut cached_selection: Option<(Flow, &Arc<SaPair>)> = None;
        let mut read_count = 0;
        let has_capacity = self.has_capacity();
        let mut encapsulate_packet = |sealer: &mut Sealer<'a, I, O>, offload: VirtioHeader, packet: &mut [u8]| {
            let parsed = IpHeader::parse(packet).and_then(|header| {
                Some((header, Flow::outbound(packet, &header), GsoPacket::new(offload, packet, header)?))
            });
            let Some((header, flow, gso_packet)) = parsed else {
                self.shared.drops.increment(DropCause::TunMalformed);
                return;
            };
            let selected = match cached_selection {
                Some((cached_flow, pair)) if cached_flow == flow => Ok(pair),
                _ => databases.select_outbound_sa(interface, &flow),
            };
            let pair = match selected {
                Ok(pair) => pair,
                Err(cause) => {
                    self.shared.drops.add(cause, gso_packet.segment_count() as u64);
                    return;
                }
            };
            cached_selection = Some((flow, pair));
            // With an MTU below 1280, the outer packet is fragmented instead (RFC 2473 section 7.1).
            let mtu = if header.is_ipv4() { pair.mtu() } else { pair.mtu().max(IPV6_MIN_MTU) };
            for index in 0..gso_packet.segment_count() {
                let len = gso_packet.segment_len(index);
                if len <= mtu {
                    sealer.add_packet(pair, &header, len, |inner| {
                        gso_packet.write_segment(index, inner);
                        if len == header.len {
                            sprat_ip::clamp_mss(inner, &header, pair.mtu());
                        }
                    });
                    continue;
                }
                let header = IpHeader { len, ..header };
                gso_packet.write_segment(index, &mut self.oversized.packet[..len]);
                if let Some(fragments) = Ipv4Fragments::new(&self.oversized.packet, header, mtu) {
                    for index in 0..fragments.fragment_count() {
                        sealer.add_packet(pair, &header, fragments.fragment_len(index), |inner| {
                            fragments.write_fragment(index, inner)
                        });
                    }
                } else {
                    self.shared.drops.increment(DropCause::TooBig);
                    if index == 0 {
                        self.oversized.send_icmp_error(&**tun, &header, mtu);
                    }
                }
            }
        };
        let handle_packet = |offload, packet: &mut [u8]| {
            encapsulate_packet(&mut self.sealer, offload, packet);
            read_count += 1;
            if self.sealer.is_flush_due() {
                ControlFlow::Break(Backlog::LargePackets)
            } else if read_count == MAX_READS_PER_BATCH {
                ControlFlow::Break(Backlog::SmallPackets)
            } else if !self.sealer.has_capacity() {
                ControlFlow::Break(Backlog::None)
            } else {
                ControlFlow::Continue(())
            }
        };
        let backlog = if has_capacity { tun.read_batch(&mut self.read_buffer, handle_packet)? } else { None };
        self.sealer.submit_or_accumulate();
        Ok(backlog.unwrap_or(Backlog::None))
    }

    /// Sends the batches that the backend has completed. Returns whether any batch is still outstanding.
    pub fn poll_completions(&mut self) -> bool {
        self.sealer.poll_completions()
    }

    /// Whether another packet can be read without waiting for a batch.
    pub fn has_capacity(&self) -> bool {
        self.sealer.has_capacity()
    }

    pub fn free_batch_count(&self) -> usize {
        self.sealer.free_batch_count()
    }

    /// Registers `waker` for the next completion. Returns false if the worker must poll instead.
    pub fn register_completion_waker(&mut self, waker: &Waker) -> bool {
        self.sealer.register_completion_waker(waker)
    }
}

impl OversizedPacketHandler {
    /// Writes an ICMP error that reports `mtu` to the source of `self.packet`, subject to the rate limit.
    fn send_icmp_error(&mut self, tun: &impl InnerIo, header: &IpHeader, mtu: usize) {
        let next_credit_since = self.credit_since.max(get_earliest_credit_time()) + ERROR_INTERVAL;
        if next_credit_since > Instant::now() {
            return;
        }
        self.credit_since = next_credit_since;
        if let Some(error) = sprat_ip::build_too_big_error(&self.packet, header, mtu, &mut [0; IPV6_MIN_MTU]) {
            // The drop is already counted, and the source's next oversized packet triggers another error.
            let _ = tun.write_packet(error);
        }
    }
}

fn get_earliest_credit_time() -> Instant {
    Instant::now() - ERROR_INTERVAL * ERROR_BURST
}
