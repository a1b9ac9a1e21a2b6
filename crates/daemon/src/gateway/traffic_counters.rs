//! Sums of the traffic counters of backends and tunnels.

use sprat_control::status::{Backends, Batches, Traffic, Volume};
use sprat_datapath::SaPair;

pub fn add_all(totals: &mut Backends, more: Backends) {
    for (backend, volume) in more {
        add(totals.entry(backend).or_default(), volume);
    }
}

pub fn add(total: &mut Volume, more: Volume) {
    total.packets += more.packets;
    total.bytes += more.bytes;
    total.batches = total.batches.into_iter().chain(more.batches).reduce(|one, other| {
        let count = one.count + other.count;
        let packets = one.mean * one.count as f64 + other.mean * other.count as f64;
        Batches { count, mean: packets / count.max(1) as f64, largest: one.largest.max(other.largest) }
    });
}

pub fn get_traffic(pair: &SaPair) -> Traffic {
    add_traffic(Traffic::default(), pair)
}

pub fn add_traffic(total: Traffic, pair: &SaPair) -> Traffic {
    let (inbound, outbound) = (&pair.inbound.sa, &pair.outbound.sa);
    Traffic {
        packets_in: total.packets_in + inbound.packets(),
        bytes_in: total.bytes_in + inbound.bytes(),
        packets_out: total.packets_out + outbound.packets(),
        bytes_out: total.bytes_out + outbound.bytes(),
    }
}
