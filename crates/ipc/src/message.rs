//! Encoding a value as bytes and descriptors.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

/// An encoded value: its bytes, which are wiped when dropped, and its descriptors.
pub struct Message {
    pub(crate) bytes: Zeroizing<Vec<u8>>,
    /// In field order. An error if this process could not receive them all because of its descriptor limit.
    pub(crate) descriptors: io::Result<Vec<OwnedFd>>,
}

thread_local! {
    /// The descriptors of the message that is being encoded or decoded. serde passes no context to a field.
    static PENDING_DESCRIPTORS: RefCell<Option<VecDeque<io::Result<OwnedFd>>>> = const { RefCell::new(None) };
}

impl Message {
    /// Encodes `payload`, and duplicates the descriptors in it.
    pub fn encode_message<T: Serialize>(payload: &T) -> io::Result<Self> {
        // The buffer is allocated at its final size, because reallocation would leave copies of secrets.
        let len = postcard::serialized_size(payload);
        let mut bytes = Zeroizing::new(vec![0; len.map_err(io::Error::other)?]);
        PENDING_DESCRIPTORS.set(Some(VecDeque::new()));
        let written = postcard::to_slice(payload, &mut bytes).map(drop);
        let descriptors = PENDING_DESCRIPTORS.take().into_iter().flatten().collect::<io::Result<_>>()?;
        written.map_err(io::Error::other)?;
        Ok(Self { bytes, descriptors: Ok(descriptors) })
    }

    /// Decodes the payload. Fails with `InvalidData` unless that consumes every byte and every descriptor.
    pub fn decode_message<T: DeserializeOwned>(self) -> io::Result<T> {
        PENDING_DESCRIPTORS.set(Some(self.descriptors?.into_iter().map(Ok).collect()));
        let decoded = postcard::from_bytes_exact(&self.bytes);
        let is_all_used = PENDING_DESCRIPTORS.take().is_some_and(|remaining| remaining.is_empty());
        match decoded {
            Ok(payload) if is_all_used => Ok(payload),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "the message is malformed")),
        }
    }
}

/// Adds a duplicate of `descriptor` to the message that is being encoded.
pub fn push_descriptor(descriptor: BorrowedFd<'_>) {
    PENDING_DESCRIPTORS.with_borrow_mut(|pending| {
        if let Some(pending) = pending {
            pending.push_back(descriptor.try_clone_to_owned());
        }
    });
}

/// Removes the next descriptor from the message that is being decoded.
pub fn pop_descriptor() -> Option<OwnedFd> {
    PENDING_DESCRIPTORS.with_borrow_mut(|list| list.as_mut()?.pop_front()?.ok())
}
