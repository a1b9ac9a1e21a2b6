//! CBC over whole buffers, for any cipher. The CPU processes whatever the device cannot.

use ctutils::CtEq;
use sprat_crypto::Direction;
use sprat_fpga::layout::MAX_LENGTH;
use sprat_fpga::{Answer, Chain, DeviceKey};
use zeroize::Zeroizing;

use crate::accelerator::{Accelerator, Route};

const MAX_BLOCK_LEN: usize = 16;

/// One key in one direction.
pub trait Cbc {
    fn direction(&self) -> Direction;

    fn accelerator(&self) -> &Accelerator;

    fn device_key(&self) -> Option<&DeviceKey>;

    fn process_on_cpu(&self, iv: &[u8], data: &mut [u8]);
}

/// Whole blocks to process in place. `iv` is updated to the IV of the blocks that follow.
pub struct CbcTask<'a> {
    pub cbc: &'a dyn Cbc,
    pub iv: &'a mut [u8],
    pub data: &'a mut [u8],
}

pub fn run(tasks: &mut [CbcTask<'_>]) {
    for tasks in tasks.chunk_by_mut(|first, next| first.cbc.accelerator().shares_device_with(next.cbc.accelerator())) {
        run_on_one_device(tasks);
    }
}

fn run_on_one_device(tasks: &mut [CbcTask<'_>]) {
    let (mut chains, mut owners) = (Vec::new(), Vec::new());
    for task in tasks.iter_mut() {
        let (cbc, len) = (task.cbc, task.data.len());
        let is_small = cbc.accelerator().is_small(len);
        match cbc.device_key().filter(|_| !is_small) {
            Some(key) => task.add_chains(key, &mut chains),
            None => task.run_on_cpu(if is_small { Route::Small } else { Route::Unsupported }),
        }
        owners.resize(chains.len(), cbc);
    }
    if let Some(accelerator) = owners.first().map(|cbc| cbc.accelerator()) {
        let submitted: usize = chains.iter_mut().map(|chain| chain.rest().1.len()).sum();
        let reason = accelerator.run(&mut chains, &|answer| verify_answer(owners[answer.chain], answer));
        let mut remaining = 0;
        for (chain, cbc) in chains.iter_mut().zip(&owners).filter(|(chain, _)| !chain.is_done()) {
            let (iv, rest) = chain.rest();
            cbc.process_on_cpu(iv, rest);
            remaining += rest.len();
        }
        accelerator.record_bytes(Route::Device, submitted - remaining);
        accelerator.record_bytes(reason, remaining);
    }
    for task in tasks.iter_mut().filter(|task| task.cbc.direction() == Direction::Seal) {
        copy_last_block(task.iv, task.data);
    }
}

impl CbcTask<'_> {
    /// In decryption every IV is known in advance, so the jobs are independent.
    fn add_chains<'a>(&'a mut self, key: &'a DeviceKey, chains: &mut Vec<Chain<'a>>) {
        if self.cbc.direction() == Direction::Seal {
            chains.push(Chain::new(key, Direction::Seal, self.iv, self.data));
            return;
        }
        let jobs = self.data.len().div_ceil(MAX_LENGTH);
        let job_len = self.data.len().div_ceil(jobs).next_multiple_of(self.iv.len());
        for piece in self.data.chunks_mut(job_len) {
            let iv = advance_iv(self.iv, piece);
            chains.push(Chain::new(key, Direction::Open, &iv[..self.iv.len()], piece));
        }
    }

    fn run_on_cpu(&mut self, reason: Route) {
        if self.cbc.direction() == Direction::Seal {
            self.cbc.process_on_cpu(self.iv, self.data);
        } else {
            let iv = advance_iv(self.iv, self.data);
            self.cbc.process_on_cpu(&iv[..self.iv.len()], self.data);
        }
        self.cbc.accelerator().record_bytes(reason, self.data.len());
    }
}

/// Advances `iv` past `ciphertext`, and returns its previous value.
fn advance_iv(iv: &mut [u8], ciphertext: &[u8]) -> [u8; MAX_BLOCK_LEN] {
    let mut before = [0; MAX_BLOCK_LEN];
    before[..iv.len()].copy_from_slice(iv);
    copy_last_block(iv, ciphertext);
    before
}

fn copy_last_block(iv: &mut [u8], ciphertext: &[u8]) {
    if let Some(last) = ciphertext.rchunks_exact(iv.len()).next() {
        iv.copy_from_slice(last);
    }
}

/// Recomputes a job on the CPU. Without full verification only its first and last blocks are recomputed, which detects
/// a wrong key or a faulty core.
fn verify_answer(cbc: &dyn Cbc, &Answer { iv, input, output, .. }: &Answer<'_>) -> bool {
    let (block_len, ciphertext) = (iv.len(), if cbc.direction() == Direction::Seal { output } else { input });
    let verify_range = |start: usize, len: usize| {
        let mut expected = Zeroizing::new(input[start..][..len].to_vec());
        cbc.process_on_cpu(if start == 0 { iv } else { &ciphertext[start - block_len..start] }, &mut expected);
        expected[..].ct_eq(&output[start..][..len]).to_bool()
    };
    if cbc.accelerator().verifies_fully() {
        return verify_range(0, input.len());
    }
    verify_range(0, block_len) && verify_range(input.len() - block_len, block_len)
}
