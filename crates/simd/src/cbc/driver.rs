//! Runs a kernel on a batch, in lanes or one packet at a time, and holds its state between calls.

use super::kernel::{Kernel, Row};
use super::key_table::KeyTable;
use super::{CbcJob, CbcKey, decrypt, encrypt};
use crate::MinBatchSize;
use crate::min_batch_size::CALIBRATION_JOBS;

/// Processes chains whose keys all have the same kernel and number of rounds.
pub trait Cbc: Send {
    fn encrypt(&mut self, buffer: &mut [u8], chains: &mut [CbcJob<'_>]);
    fn decrypt(&mut self, buffer: &mut [u8], chains: &[CbcJob<'_>]);
}

pub struct CbcDriver<K: Kernel> {
    kernel: K,
    min_batch_size: Option<usize>,
    keys: Vec<K::Keys>,
    tile: Box<encrypt::Tile>,
}

impl<K: Kernel> CbcDriver<K> {
    pub fn boxed(kernel: K, min_batch_size: MinBatchSize) -> Box<dyn Cbc> {
        let min_batch_size = if K::ENCRYPT_SINGLE.is_some() { min_batch_size.as_fixed() } else { Some(1) };
        Box::new(Self {
            kernel,
            min_batch_size,
            keys: vec![kernel.create_zero_keys(); K::MAX_KEYS],
            tile: Box::new([Row::ZERO; _]),
        })
    }

    #[cold]
    fn measure_min_batch_size(&mut self, template: &CbcKey) -> usize {
        let create_zero_key = || vec![0; template.encryption_keys.len()].into();
        let key =
            CbcKey { family: template.family, encryption_keys: create_zero_key(), decryption_keys: create_zero_key() };
        let len = self.tile.len() * K::BLOCK_LEN;
        let mut buffer = vec![0; CALIBRATION_JOBS * len];
        let chains: [_; CALIBRATION_JOBS] =
            std::array::from_fn(|job| CbcJob { key: &key, bytes: job * len..(job + 1) * len });
        MinBatchSize::measure(|min_batch_size| {
            self.encrypt_with_minimum(min_batch_size, &mut buffer, &mut chains.clone())
        })
    }

    fn encrypt_with_minimum(&mut self, min_batch_size: usize, buffer: &mut [u8], chains: &mut [CbcJob<'_>]) {
        let Self { kernel, keys, tile, .. } = self;
        if chains.len() >= min_batch_size {
            kernel.vectorize(
                #[inline(always)]
                || {
                    let table = KeyTable::new(*kernel, keys, chains[0].key);
                    encrypt::encrypt_in_lanes(*kernel, (table, tile), min_batch_size, buffer, chains);
                },
            );
        }
        let Some(process_single) = K::ENCRYPT_SINGLE else { return };
        for chain in chains.iter().filter(|chain| chain.count_blocks::<K>() > 0) {
            process_single(*kernel, &chain.key.encryption_keys, &mut buffer[chain.bytes.clone()]);
        }
    }
}

impl<K: Kernel> Cbc for CbcDriver<K> {
    fn encrypt(&mut self, buffer: &mut [u8], chains: &mut [CbcJob<'_>]) {
        let min_batch_size = self.min_batch_size.unwrap_or_else(|| self.measure_min_batch_size(chains[0].key));
        self.min_batch_size = Some(min_batch_size);
        self.encrypt_with_minimum(min_batch_size, buffer, chains);
    }

    fn decrypt(&mut self, buffer: &mut [u8], chains: &[CbcJob<'_>]) {
        let Self { kernel, keys, tile, .. } = self;
        match K::DECRYPT_SINGLE {
            Some((max_blocks, process_single))
                if chains.iter().map(CbcJob::count_blocks::<K>).sum::<usize>() <= max_blocks =>
            {
                for chain in chains {
                    process_single(*kernel, &chain.key.decryption_keys, &mut buffer[chain.bytes.clone()]);
                }
            }
            _ => kernel.vectorize(
                #[inline(always)]
                || {
                    let [blocks, before, ..] = &mut **tile;
                    let table = KeyTable::new(*kernel, keys, chains[0].key);
                    decrypt::decrypt_in_lanes(*kernel, table, [blocks, before], buffer, chains);
                },
            ),
        }
    }
}
