//! The interface of a block cipher kernel.

/// A block cipher on one block in each lane, each under its own key.
pub trait Kernel: Copy + Send + 'static {
    const LANES: usize;
    const BLOCK_LEN: usize;
    /// The length of one round key, in bytes.
    const KEY_LEN: usize;
    const MAX_KEYS: usize;
    /// Encrypts one packet, for batches that are too small to use the lanes.
    const ENCRYPT_SINGLE: Option<SinglePacketFn<Self>>;
    /// Decrypts one packet, for batches of up to the given total of blocks. For larger ones, `run_rounds` decrypts with
    /// the decryption keys.
    const DECRYPT_SINGLE: Option<(usize, SinglePacketFn<Self>)>;

    /// One block for each lane, in any representation that suits the rounds and is linear under XOR.
    type Blocks: Copy;
    /// A round key for each lane.
    type Keys: Copy + Send;

    /// Runs `work`, which must be inlined, with the kernel's instructions enabled.
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R;
    fn create_zero_keys(self) -> Self::Keys;
    /// Sets one round key for the lanes in the mask `lanes`.
    fn set_keys(self, keys: &mut Self::Keys, lanes: u64, key: &[u8]);
    fn load(self, row: &Row) -> Self::Blocks;
    fn store(self, blocks: Self::Blocks, row: &mut Row);
    fn xor(self, a: Self::Blocks, b: &Self::Blocks) -> Self::Blocks;
    fn run_rounds(self, keys: &[Self::Keys], blocks: Self::Blocks) -> Self::Blocks;
}

/// Processes one packet, given the round keys and the packet's IV and blocks.
pub type SinglePacketFn<K> = fn(K, &[u8], &mut [u8]);

/// One block for each lane, stored contiguously.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Row(pub [u8; 512]);

impl Row {
    pub const ZERO: Self = Self([0; _]);
}
