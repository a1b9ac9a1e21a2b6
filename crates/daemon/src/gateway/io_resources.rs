//! The descriptors that the monitor opened, and their assignment to the workers.

use std::collections::HashMap;
use std::sync::Arc;

use sprat_control::status::Offloads;
use sprat_datapath::WorkerIo;
use sprat_packet_io::socket::Socket;
use sprat_packet_io::tun;
use sprat_privsep::Devices;

use super::registry::TunnelRegistry;

pub struct IoResources {
    /// One queue for each worker, keyed by interface name.
    queues: HashMap<String, Vec<Arc<tun::Queue>>>,
    /// Indexed by worker.
    udp: Vec<Vec<Arc<Socket>>>,
    raw: Vec<Arc<Socket>>,
    ike: Vec<Arc<Socket>>,
    tun_offloads: tun::Offloads,
}

impl IoResources {
    pub fn new(devices: Devices, registry: &TunnelRegistry) -> Self {
        let (tun_offloads, mut queues, mut udp) =
            (devices.workers[0].0[0].offloads(), HashMap::<_, Vec<_>>::new(), Vec::new());
        for (tuns, sockets) in devices.workers {
            for (name, queue) in registry.interface_names().zip(tuns) {
                queues.entry(name.into()).or_default().push(queue.into());
            }
            udp.push(wrap_in_arcs(sockets));
        }
        Self { queues, udp, raw: wrap_in_arcs(devices.raw), ike: wrap_in_arcs(devices.ike), tun_offloads }
    }

    /// Adds the new interfaces, and closes those that `registry` lacks. Returns whether the set of interfaces changed.
    pub fn update_interfaces(&mut self, registry: &TunnelRegistry, new: Vec<(String, Vec<tun::Queue>)>) -> bool {
        let (has_new, mut all) = (!new.is_empty(), std::mem::take(&mut self.queues));
        all.extend(new.into_iter().map(|(name, queues)| (name, wrap_in_arcs(queues))));
        self.queues = registry.interface_names().filter_map(|name| all.remove_entry(name)).collect();
        has_new || !all.is_empty()
    }

    pub fn build_worker_io(&self, registry: &TunnelRegistry) -> Vec<WorkerIo> {
        let build_worker_io = |(worker, udp): (usize, &Vec<_>)| WorkerIo {
            tun_queues: registry.map_interfaces(|name| Some(self.queues.get(name)?[worker].clone())),
            offloads: self.tun_offloads,
            sockets: [udp.clone(), self.raw.clone()].concat(),
            is_raw_socket_reader: worker == 0,
        };
        self.udp.iter().enumerate().map(build_worker_io).collect()
    }

    pub fn sockets(&self) -> impl Iterator<Item = &Arc<Socket>> {
        self.ike.iter().chain(&self.raw).chain(self.udp.iter().flatten())
    }

    /// `None` for a queue of an interface that a reload has removed.
    pub fn find_interface_name(&self, queue: &Arc<dyn std::any::Any + Send + Sync>) -> Option<&str> {
        let contains_queue = |queues: &Vec<_>| {
            queues.iter().any(|candidate| std::ptr::addr_eq(Arc::as_ptr(candidate), Arc::as_ptr(queue)))
        };
        self.queues.iter().find(|(_, queues)| contains_queue(queues)).map(|(name, _)| name.as_str())
    }

    pub fn get_offloads(&self) -> Offloads {
        Offloads {
            tun: self.tun_offloads >= tun::Offloads::Tcp,
            tun_udp: self.tun_offloads >= tun::Offloads::TcpAndUdp,
            udp_segment: self.udp[0].iter().all(|socket| socket.supports_gso),
            udp_gro: self.udp[0].iter().all(|socket| socket.supports_gro),
        }
    }
}

fn wrap_in_arcs<T>(all: Vec<T>) -> Vec<Arc<T>> {
    all.into_iter().map(Arc::new).collect()
}
