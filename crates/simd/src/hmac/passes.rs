//! HMAC as three passes over the messages: their whole blocks, their padded tails, and the outer hash.

use fearless_simd::Simd;
use zeroize::Zeroizing;

use super::HmacJob;
use super::algorithm::{HashKernel, Word};
use super::lanes::{HashJob, absorb};
use crate::min_batch_size::CALIBRATION_JOBS;
use crate::{MAX_JOBS, MinBatchSize};

/// Processes messages that all use the same hash.
pub trait Hmac: Send {
    fn run(&mut self, buffer: &[u8], messages: &mut [HmacJob<'_>]);
}

pub struct HmacDriver<S, A: HashKernel, const N: usize> {
    simd: S,
    min_batch_size: Option<usize>,
    jobs: Vec<HashJob<A>>,
    /// The padded tails, two blocks for each message.
    tails: Vec<u8>,
}

pub fn compute_key_states<A: HashKernel>(key: &[u8]) -> Zeroizing<[[u64; 8]; 2]> {
    Zeroizing::new([0x36, 0x5c].map(|pad| {
        let (mut block, mut state) = (Zeroizing::new(vec![pad; A::BLOCK_LEN]), Zeroizing::new(A::INITIAL));
        for (byte, key) in block[..key.len()].iter_mut().zip(key) {
            *byte ^= key;
        }
        A::compress_single(&mut state, &block);
        state.map(Into::into)
    }))
}

impl<S: Simd, A: HashKernel, const N: usize> HmacDriver<S, A, N> {
    pub fn boxed(simd: S, min_batch_size: MinBatchSize) -> Box<dyn Hmac> {
        let (jobs, tails) = (Vec::with_capacity(MAX_JOBS), vec![0; MAX_JOBS * 2 * A::BLOCK_LEN]);
        Box::new(Self { simd, min_batch_size: min_batch_size.as_fixed(), jobs, tails })
    }

    #[cold]
    fn measure_min_batch_size(&self) -> usize {
        MinBatchSize::measure(|min_batch_size| {
            let mut jobs = [(); CALIBRATION_JOBS].map(|()| HashJob { state: A::INITIAL, bytes: 0..2 * A::BLOCK_LEN });
            absorb::<S, A, N>(self.simd, min_batch_size, &self.tails, std::hint::black_box(&mut jobs));
        })
    }
}

impl<S: Simd, A: HashKernel, const N: usize> Hmac for HmacDriver<S, A, N> {
    fn run(&mut self, buffer: &[u8], messages: &mut [HmacJob<'_>]) {
        let min_batch_size = self.min_batch_size.unwrap_or_else(|| self.measure_min_batch_size());
        self.min_batch_size = Some(min_batch_size);
        let Self { simd, jobs, tails, .. } = self;
        let tail_capacity = 2 * A::BLOCK_LEN;

        // The tails are written long before they are read, because store forwarding fails for a load that spans several
        // stores.
        let mut tail_lens = [0u8; MAX_JOBS];
        for ((message, tail), tail_len) in
            messages.iter().zip(tails.chunks_exact_mut(tail_capacity)).zip(&mut tail_lens)
        {
            let mut len = message.bytes.len() % A::BLOCK_LEN;
            let whole = message.bytes.start..message.bytes.end - len;
            tail.fill(0);
            tail[..len].copy_from_slice(&buffer[whole.end..][..len]);
            if let Some(suffix) = message.suffix {
                tail[len..][..4].copy_from_slice(&suffix.to_be_bytes());
                len += 4;
            }
            *tail_len = pad::<A>(tail, len, whole.len()) as u8;
            jobs.push(HashJob { state: message.key.states[0].map(Word::truncate), bytes: whole });
        }
        absorb::<S, A, N>(*simd, min_batch_size, buffer, jobs);

        for (index, job) in jobs.iter_mut().enumerate() {
            job.bytes = index * tail_capacity..index * tail_capacity + usize::from(tail_lens[index]) * A::BLOCK_LEN;
        }
        absorb::<S, A, N>(*simd, min_batch_size, tails, jobs);

        for (index, ((message, tail), job)) in
            messages.iter().zip(tails.chunks_exact_mut(tail_capacity)).zip(&mut *jobs).enumerate()
        {
            tail[..A::BLOCK_LEN].fill(0);
            write_digest::<A>(&job.state, tail);
            pad::<A>(tail, A::HASH.output_len(), 0);
            *job = HashJob {
                state: message.key.states[1].map(Word::truncate),
                bytes: index * tail_capacity..index * tail_capacity + A::BLOCK_LEN,
            };
        }
        absorb::<S, A, N>(*simd, min_batch_size, tails, jobs);

        // The scratch space now holds only digests, from which no key can be recovered.
        for (message, job) in messages.iter_mut().zip(jobs.drain(..)) {
            write_digest::<A>(&job.state, &mut message.tag);
        }
    }
}

/// Pads a message that consists of the key block, `before` further bytes, and the first `len` bytes of `tail`. The rest
/// of `tail` must be zero. Returns the number of blocks of `tail` in use.
#[inline(always)]
fn pad<A: HashKernel>(tail: &mut [u8], len: usize, before: usize) -> usize {
    let blocks = (len + 1 + 2 * size_of::<A::Word>()).div_ceil(A::BLOCK_LEN);
    let bits = 8 * (A::BLOCK_LEN + before + len) as u64;
    tail[len] = 0x80;
    tail[blocks * A::BLOCK_LEN - 8..][..8].copy_from_slice(&if A::BIG_ENDIAN {
        bits.to_be_bytes()
    } else {
        bits.to_le_bytes()
    });
    blocks
}

/// Writes the digest, truncated to the length of `bytes`.
#[inline(always)]
fn write_digest<A: HashKernel>(state: &[A::Word; 8], bytes: &mut [u8]) {
    let word_len = size_of::<A::Word>();
    for (&word, bytes) in state[..A::HASH.output_len() / word_len].iter().zip(bytes.chunks_exact_mut(word_len)) {
        let word: u64 = word.into();
        match A::BIG_ENDIAN {
            true => bytes.copy_from_slice(&word.to_be_bytes()[8 - word_len..]),
            false => bytes.copy_from_slice(&word.to_le_bytes()[..word_len]),
        }
    }
}
