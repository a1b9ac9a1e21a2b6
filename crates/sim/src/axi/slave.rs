//! The AXI4 slave on the packet memory port: pipelined, in order, and up to a word a cycle on each channel.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};

use super::memory::{Beat, Memory, WORD_BYTES};
use super::{Incoming, Outgoing};
use crate::model::ports;
use crate::{Model, Port, Stalls};

const MAX_BURST_BEATS: usize = 16;
const PAGE_BYTES: u64 = 4096;
const INCREMENTING: u64 = 1;
const OKAY: u8 = 0;
/// SLVERR and DECERR.
const ERRORS: RangeInclusive<u8> = 2..=3;

ports!(SlavePorts, "m_axi_", [bid, bresp, rid, rdata, rresp, rlast]);

pub struct Timing {
    /// Cycles from a read's address to its first word, and from a write's last word to its response.
    pub latency: RangeInclusive<u64>,
    pub write_order: WriteOrder,
    /// For AW, W, B, AR and R.
    pub stalls: [Stalls; 5],
}

/// What the slave waits for before it takes a write's address or data. AXI allows each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOrder {
    Either,
    AddressFirst,
    DataFirst,
    BothValid,
}

pub struct Slave {
    pub timing: Timing,
    rng: Xoshiro256PlusPlus,
    fields: SlavePorts,
    aw: Incoming<5>,
    w: Incoming<3>,
    b: Outgoing,
    ar: Incoming<5>,
    r: Outgoing,
    /// Each read is paired with the earliest cycle of its response.
    reads: VecDeque<(u64, Burst)>,
    responses: VecDeque<(u64, Burst, bool)>,
    write_addresses: VecDeque<Burst>,
    write_data: VecDeque<Vec<Beat>>,
    partial_burst: Vec<Beat>,
}

#[derive(Clone, Copy)]
struct Burst {
    id: u64,
    address: u64,
    words: usize,
}

impl Timing {
    pub fn fixed(latency: u64) -> Self {
        Self { latency: latency..=latency, write_order: WriteOrder::Either, stalls: Default::default() }
    }
}

impl WriteOrder {
    pub const ALL: [Self; 4] = [Self::Either, Self::AddressFirst, Self::DataFirst, Self::BothValid];
}

impl Slave {
    pub(crate) fn new(model: &Model, seed: u64) -> Result<Self> {
        const ADDRESS: [&str; 5] = ["id", "addr", "len", "size", "burst"];
        Ok(Self {
            timing: Timing::fixed(1),
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            fields: SlavePorts::of(model)?,
            aw: Incoming::new(model, "m_axi_aw", ADDRESS)?,
            w: Incoming::new(model, "m_axi_w", ["data", "strb", "last"])?,
            b: Outgoing::new(model, "m_axi_b")?,
            ar: Incoming::new(model, "m_axi_ar", ADDRESS)?,
            r: Outgoing::new(model, "m_axi_r")?,
            reads: VecDeque::new(),
            responses: VecDeque::new(),
            write_addresses: VecDeque::new(),
            write_data: VecDeque::new(),
            partial_burst: Vec::new(),
        })
    }

    /// Whether no transaction is outstanding or stalled.
    pub fn is_idle(&self) -> bool {
        let is_stalled = self.aw.stalled.is_some() || self.w.stalled.is_some() || self.ar.stalled.is_some();
        let is_writing =
            !(self.write_addresses.is_empty() && self.write_data.is_empty() && self.partial_burst.is_empty());
        !is_stalled && !is_writing && self.reads.is_empty() && self.responses.is_empty()
    }

    pub(crate) fn get_valid_ports(&self) -> [Port; 2] {
        [self.b.valid, self.r.valid]
    }

    pub(crate) fn drive(&mut self, model: &mut Model, memory: &mut impl Memory) {
        let [aw_stalls, w_stalls, b_stalls, ar_stalls, r_stalls] =
            self.timing.stalls.each_mut().map(Stalls::should_stall);
        let (takes_address, takes_data) = self.get_write_ready(model);
        model.set(self.aw.ready, takes_address && !aw_stalls);
        model.set(self.w.ready, takes_data && !w_stalls);
        model.set(self.ar.ready, !ar_stalls);
        let now = model.cycles();

        if self.b.drive(model, !b_stalls && self.responses.front().is_some_and(|response| response.0 <= now)) {
            let (_, burst, is_okay) = self.responses[0];
            model.set(self.fields.bid, burst.id);
            model.set(self.fields.bresp, self.draw_response(is_okay));
        }
        if self.r.drive(model, !r_stalls && self.reads.front().is_some_and(|read| read.0 <= now)) {
            let burst = self.reads[0].1;
            let word = memory.read(burst.address).map(u64::from_le_bytes);
            model.set(self.fields.rid, burst.id);
            model.set(self.fields.rdata, word.unwrap_or_else(|_| self.rng.next_u64()));
            model.set(self.fields.rresp, self.draw_response(word.is_ok()));
            model.set(self.fields.rlast, burst.words == 1);
        }

        // Fields that are not valid carry random bits, to detect a master that samples them.
        let random_bits = self.rng.next_u64();
        if !self.b.is_valid_asserted {
            model.set(self.fields.bresp, random_bits >> 3 & 3);
        }
        if !self.r.is_valid_asserted {
            model.set(self.fields.rdata, random_bits);
            model.set(self.fields.rresp, random_bits & 3);
            model.set(self.fields.rlast, random_bits >> 2 & 1);
        }
    }

    pub(crate) fn sample(&mut self, model: &Model, memory: &mut impl Memory) -> Result<()> {
        if self.r.sample(model) {
            let burst = &mut self.reads[0].1;
            (burst.address, burst.words) = (burst.address + WORD_BYTES as u64, burst.words - 1);
            if burst.words == 0 {
                self.reads.pop_front();
            }
        }
        if self.b.sample(model) {
            self.responses.pop_front();
            memory.handle_write_response();
        }
        if let Some(fields) = self.ar.sample(model)? {
            let due = self.draw_due_cycle(model);
            self.reads.push_back((due, Burst::parse(fields)?));
        }
        if let Some(fields) = self.aw.sample(model)? {
            self.write_addresses.push_back(Burst::parse(fields)?);
        }
        if let Some([data, strobes, last]) = self.w.sample(model)? {
            self.partial_burst.push(Beat { data: data.to_le_bytes(), strobes: strobes as u8 });
            ensure!(last == 1 || self.partial_burst.len() < MAX_BURST_BEATS, "no WLAST in {MAX_BURST_BEATS} words");
            if last == 1 {
                self.write_data.push_back(std::mem::take(&mut self.partial_burst));
            }
        }
        if let (Some(&burst), Some(beats)) = (self.write_addresses.front(), self.write_data.front()) {
            ensure!(beats.len() == burst.words, "WLAST came with word {} of {}", beats.len(), burst.words);
            let is_okay = memory.write(burst.address, beats).is_ok();
            let due = self.draw_due_cycle(model);
            self.responses.push_back((due, burst, is_okay));
            self.write_addresses.pop_front();
            self.write_data.pop_front();
        }
        Ok(())
    }

    /// Returns whether a write address, and whether write data, may be accepted in this cycle.
    fn get_write_ready(&self, model: &Model) -> (bool, bool) {
        let has_address = !self.write_addresses.is_empty();
        let has_data = !self.write_data.is_empty();
        match self.timing.write_order {
            WriteOrder::Either => (true, true),
            WriteOrder::AddressFirst => (true, has_address),
            WriteOrder::DataFirst => (has_data, !has_data),
            WriteOrder::BothValid => {
                let both = model.is_high(self.aw.valid) && model.is_high(self.w.valid);
                (!has_address && (both || has_data), has_address || (both && !has_data))
            }
        }
    }

    fn draw_due_cycle(&mut self, model: &Model) -> u64 {
        model.cycles() + self.rng.random_range(self.timing.latency.clone())
    }

    fn draw_response(&mut self, is_okay: bool) -> u8 {
        if is_okay { OKAY } else { self.rng.random_range(ERRORS) }
    }
}

impl Burst {
    fn parse([id, address, len, size, kind]: [u64; 5]) -> Result<Self> {
        let (words, word_bytes) = (len + 1, WORD_BYTES as u64);
        ensure!(1 << size == word_bytes && kind == INCREMENTING, "a burst has size {size} and type {kind}");
        ensure!(address % word_bytes == 0, "a burst starts at {address:#x}, inside a word");
        ensure!(words <= MAX_BURST_BEATS as u64, "a burst has {words} words");
        ensure!(address % PAGE_BYTES + words * word_bytes <= PAGE_BYTES, "{words} words at {address:#x} cross 4 KiB");
        Ok(Self { id, address, words: words as usize })
    }
}
