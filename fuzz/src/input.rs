//! Reads a fuzzer input as a script: a few settings, followed by steps.

/// Reads past the end return zeros, so every byte string is a valid script.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        let (mut array, bytes) = ([0; N], self.read_bytes(N));
        array[..bytes.len()].copy_from_slice(bytes);
        array
    }

    pub fn byte(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    pub fn flag(&mut self) -> bool {
        self.byte() & 1 == 1
    }

    pub fn word(&mut self) -> u16 {
        u16::from_be_bytes(self.array())
    }

    /// Reads one byte, and returns it modulo `count`, or 0 if `count` is 0.
    pub fn below(&mut self, count: usize) -> usize {
        usize::from(self.byte()) % count.max(1)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Reads the next step. Returns `None` at the end of the input.
    pub fn step<T: Copy>(&mut self, steps: &[T]) -> Option<T> {
        (!self.0.is_empty()).then(|| self.pick(steps))
    }

    /// Reads a length-prefixed byte string, as encoded by [`chunk`].
    pub fn chunk(&mut self) -> &'a [u8] {
        let len = self.word();
        self.read_bytes(len.into())
    }

    /// XORs a range of `bytes` with a mask. The offset and mask are read as encoded by [`damage`].
    pub fn damage(&mut self, bytes: &mut [u8]) {
        let (offset, len) = (usize::from(self.word()) % bytes.len().max(1), self.below(32) + 1);
        for (byte, mask) in bytes[offset..].iter_mut().zip(self.read_bytes(len)) {
            *byte ^= mask;
        }
    }

    fn read_bytes(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).unwrap_or_default()
    }
}

/// Encodes a length-prefixed byte string for a seed.
pub fn chunk(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// Encodes an offset and XOR mask for a seed.
pub fn damage(offset: u16, mask: &[u8]) -> Vec<u8> {
    [&offset.to_be_bytes()[..], &[mask.len() as u8 - 1], mask].concat()
}

/// Declares the `Step` enum of a script, and `Step::with`, which encodes a step and its arguments for a seed.
macro_rules! steps {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, PartialEq)]
        enum Step {
            $($(#[$doc])* $name,)*
        }

        impl Step {
            const ALL: &[Self] = &[$(Self::$name,)*];

            fn with(self, arguments: &[&[u8]]) -> Vec<u8> {
                [vec![self as u8], arguments.concat()].concat()
            }
        }
    };
}
pub(crate) use steps;
