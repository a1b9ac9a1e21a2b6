//! The top level, driven only through its AXI ports.

use anyhow::{Context, Result};

use crate::axi::{LiteMaster, Memory, Slave};
use crate::{Design, Model, Port};

pub struct Accelerator {
    pub registers: LiteMaster,
    pub bus: Slave,
    model: Model,
    interrupt: Port,
}

impl Accelerator {
    /// An image just out of reset.
    pub fn new(design: &Design, seed: u64) -> Result<Self> {
        let mut model = Model::new(design, seed)?;
        let (registers, bus) = (LiteMaster::new(&model)?, Slave::new(&model, seed)?);
        model.reset(&[&registers.get_valid_ports()[..], &bus.get_valid_ports()].concat())?;
        Ok(Self { registers, bus, interrupt: model.port("interrupt_o")?, model })
    }

    /// Asserts reset, which also drops the outstanding transactions and the timing settings of both buses.
    pub fn reset(&mut self) -> Result<()> {
        (self.registers, self.bus) = (LiteMaster::new(&self.model)?, Slave::new(&self.model, self.model.cycles())?);
        self.model.reset(&[&self.registers.get_valid_ports()[..], &self.bus.get_valid_ports()].concat())
    }

    /// Runs one clock cycle. Fails if an RTL assertion fails, or if the RTL violates either bus protocol.
    pub fn step(&mut self, memory: &mut impl Memory) -> Result<()> {
        self.registers.drive(&mut self.model);
        self.bus.drive(&mut self.model, memory);
        self.model.settle()?;
        let sampled = self.registers.sample(&self.model).and_then(|()| self.bus.sample(&self.model, memory));
        sampled.with_context(|| format!("in cycle {}", self.model.cycles()))?;
        self.model.rise()
    }

    pub fn interrupt(&self) -> bool {
        self.model.is_high(self.interrupt)
    }

    pub fn model(&self) -> &Model {
        &self.model
    }
}
