//! The AXI4-Lite master on the register port. One read and one write may be outstanding at a time.

use anyhow::{Result, ensure};
use rand::Rng;

use super::{Incoming, Outgoing};
use crate::model::ports;
use crate::{Model, Port, Stalls};

ports!(LitePorts, "s_axil_", [awaddr, wdata, wstrb, araddr]);

pub struct LiteMaster {
    fields: LitePorts,
    aw: Outgoing,
    w: Outgoing,
    b: Incoming<1>,
    ar: Outgoing,
    r: Incoming<2>,
    stalls: [Stalls; 5],
    write: Option<Write>,
    read: Option<Read>,
    write_reply: Option<Reply>,
    read_reply: Option<Reply>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    pub is_okay: bool,
    /// Zero for a write.
    pub data: u32,
}

/// Each field is `None` once the slave has accepted it.
struct Write {
    address: Option<usize>,
    data: Option<(u32, u8)>,
}

struct Read {
    address: Option<usize>,
}

impl LiteMaster {
    pub(crate) fn new(model: &Model) -> Result<Self> {
        Ok(Self {
            fields: LitePorts::of(model)?,
            aw: Outgoing::new(model, "s_axil_aw")?,
            w: Outgoing::new(model, "s_axil_w")?,
            b: Incoming::new(model, "s_axil_b", ["resp"])?,
            ar: Outgoing::new(model, "s_axil_ar")?,
            r: Incoming::new(model, "s_axil_r", ["resp", "data"])?,
            stalls: Default::default(),
            write: None,
            read: None,
            write_reply: None,
            read_reply: None,
        })
    }

    pub fn stall_at_random(&mut self, rng: &mut impl Rng) {
        self.stalls = std::array::from_fn(|_| Stalls::random(rng));
    }

    pub fn is_writing(&self) -> bool {
        self.write.is_some()
    }

    pub fn start_write(&mut self, offset: usize, data: u32, strobes: u8) {
        assert!(self.write.is_none(), "a write is still outstanding");
        (self.write, self.write_reply) = (Some(Write { address: Some(offset), data: Some((data, strobes)) }), None);
    }

    pub fn start_read(&mut self, offset: usize) {
        assert!(self.read.is_none(), "a read is still outstanding");
        (self.read, self.read_reply) = (Some(Read { address: Some(offset) }), None);
    }

    /// The response to the most recent write.
    pub fn write_reply(&self) -> Option<Reply> {
        self.write_reply
    }

    /// The response to the most recent read.
    pub fn read_reply(&self) -> Option<Reply> {
        self.read_reply
    }

    pub(crate) fn get_valid_ports(&self) -> [Port; 3] {
        [self.aw.valid, self.w.valid, self.ar.valid]
    }

    /// Drives garbage on fields that are not valid, to detect a slave that samples them late.
    pub(crate) fn drive(&mut self, model: &mut Model) {
        const INVALID_FIELDS: (usize, u32) = (0xffc, 0xdead_beef);
        let [aw_stalls, w_stalls, b_stalls, ar_stalls, r_stalls] = &mut self.stalls;
        let (address, data) = self.write.as_ref().map_or((None, None), |write| (write.address, write.data));
        self.aw.drive(model, address.is_some() && !aw_stalls.should_stall());
        model.set(self.fields.awaddr, address.filter(|_| self.aw.is_valid_asserted).unwrap_or(INVALID_FIELDS.0) as u64);
        self.w.drive(model, data.is_some() && !w_stalls.should_stall());
        let (data, strobes) = data.filter(|_| self.w.is_valid_asserted).unwrap_or((INVALID_FIELDS.1, 0));
        model.set(self.fields.wdata, data);
        model.set(self.fields.wstrb, strobes);
        model.set(self.b.ready, self.write.is_none() || !b_stalls.should_stall());

        let address = self.read.as_ref().and_then(|read| read.address);
        self.ar.drive(model, address.is_some() && !ar_stalls.should_stall());
        model.set(self.fields.araddr, address.filter(|_| self.ar.is_valid_asserted).unwrap_or(INVALID_FIELDS.0) as u64);
        model.set(self.r.ready, self.read.is_none() || !r_stalls.should_stall());
    }

    pub(crate) fn sample(&mut self, model: &Model) -> Result<()> {
        let write_is_due = matches!(self.write, Some(Write { address: None, data: None }));
        ensure!(write_is_due || !model.is_high(self.b.valid), "a register write's response came before its request");
        let read_is_due = matches!(self.read, Some(Read { address: None }));
        ensure!(read_is_due || !model.is_high(self.r.valid), "a register read's data came before its request");

        if let Some(write) = &mut self.write {
            write.address.take_if(|_| self.aw.sample(model));
            write.data.take_if(|_| self.w.sample(model));
        }
        if let Some(read) = &mut self.read {
            read.address.take_if(|_| self.ar.sample(model));
        }
        if let Some([response]) = self.b.sample(model)? {
            (self.write, self.write_reply) = (None, Some(Reply { is_okay: response == 0, data: 0 }));
        }
        if let Some([response, data]) = self.r.sample(model)? {
            (self.read, self.read_reply) = (None, Some(Reply { is_okay: response == 0, data: data as u32 }));
        }
        Ok(())
    }
}
