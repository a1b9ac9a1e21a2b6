//! Benchmarks a raw cipher, with no ESP framing and no MAC. Ciphers that ESP cannot use can only be measured this way.

use std::time::{Duration, Instant};

use anyhow::Result;
use sprat_crypto::{Direction, RawCipher, RawKey};
use sprat_fpga::layout::SLOTS;
use sprat_fpga::{Chain, DeviceKey, RawCipherDevice};

use crate::workload::{Workload, generate_random_bytes};

pub struct RawCipherWorkload<'a> {
    engine: CipherEngine<'a>,
    iv: Vec<u8>,
    buffers: Vec<Vec<u8>>,
}

enum CipherEngine<'a> {
    Cpu(RawKey),
    /// The buffers use the keys round-robin.
    Device(&'a RawCipherDevice, Vec<DeviceKey>),
}

const _: () = assert!(Workload::PACKET_COUNT <= SLOTS, "each stream needs a slot");

pub fn list_default_ciphers() -> Vec<RawCipher> {
    ["rc4", "rc6", "mars"].map(|keyword| keyword.parse().expect("the keyword is in the cipher table")).into()
}

impl<'a> RawCipherWorkload<'a> {
    pub fn new_on_cpu(cipher: RawCipher, buffer_len: usize) -> Self {
        let key = cipher.key(&generate_random_bytes(cipher.key_len)).expect("the key has the cipher's key length");
        Self::new(CipherEngine::Cpu(key), cipher, Workload::PACKET_COUNT, buffer_len)
    }

    /// Returns `None` if the device does not support `cipher`.
    pub fn new_on_device(
        device: &'a RawCipherDevice,
        cipher: RawCipher,
        buffer_count: usize,
        buffer_len: usize,
    ) -> Result<Option<Self>> {
        // A stream cipher key can have only one job in flight, so each buffer needs its own key.
        let keys = (0..if cipher.is_stream() { buffer_count } else { 1 })
            .map(|_| device.prepare(cipher.algorithm, &generate_random_bytes(cipher.key_len)));
        let Some(keys) = keys.collect::<Option<Vec<_>>>() else { return Ok(None) };
        // A key is installed with its first job, so that job is excluded from the measurement.
        let key_count = keys.len();
        let mut warm_up = Self::new(CipherEngine::Device(device, keys), cipher, key_count, 16);
        warm_up.time_direction(Direction::Seal)?;
        Ok(Some(Self::new(warm_up.engine, cipher, buffer_count, buffer_len)))
    }

    pub fn get_bytes_per_round(&self) -> usize {
        self.buffers.iter().map(Vec::len).sum()
    }

    pub fn time_round_trip(&mut self) -> Result<[Duration; 2]> {
        Ok([self.time_direction(Direction::Seal)?, self.time_direction(Direction::Open)?])
    }

    fn new(engine: CipherEngine<'a>, cipher: RawCipher, buffer_count: usize, buffer_len: usize) -> Self {
        Self {
            engine,
            iv: generate_random_bytes(cipher.iv_len),
            buffers: (0..buffer_count).map(|_| generate_random_bytes(buffer_len)).collect(),
        }
    }

    fn time_direction(&mut self, direction: Direction) -> Result<Duration> {
        let start = Instant::now();
        match &mut self.engine {
            CipherEngine::Cpu(key) => {
                for buffer in &mut self.buffers {
                    key.apply(direction, &self.iv, buffer);
                }
            }
            CipherEngine::Device(device, keys) => {
                let jobs = keys.iter().cycle().zip(&mut self.buffers);
                let mut chains: Vec<_> = jobs.map(|(key, data)| Chain::new(key, direction, &self.iv, data)).collect();
                // `run` may leave a chain unfinished, because the slot for a new key may still be being erased.
                while !chains.iter().all(Chain::is_done) {
                    device.run(&mut chains, &mut |_| true)?;
                }
            }
        }
        Ok(start.elapsed())
    }
}
