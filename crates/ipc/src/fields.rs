//! Field codecs for `#[serde(with = "...")]`.

use std::os::fd::{AsFd, OwnedFd};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::message::{pop_descriptor, push_descriptor};

/// A file, a socket or any other owned descriptor.
pub mod descriptor {
    use super::*;

    /// Adds a duplicate of the descriptor to the message.
    pub fn serialize<S: Serializer>(value: &impl AsFd, serializer: S) -> Result<S::Ok, S::Error> {
        push_descriptor(value.as_fd());
        serializer.serialize_unit()
    }

    /// Takes the next descriptor of the message.
    pub fn deserialize<'de, T: From<OwnedFd>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        <()>::deserialize(deserializer).and_then(|()| take_next_descriptor())
    }
}

/// A `Vec` of descriptors.
pub mod descriptors {
    use super::*;

    /// Adds a duplicate of each descriptor to the message, and encodes their count.
    pub fn serialize<S: Serializer>(values: &[impl AsFd], serializer: S) -> Result<S::Ok, S::Error> {
        for value in values {
            push_descriptor(value.as_fd());
        }
        values.len().serialize(serializer)
    }

    /// Takes the encoded number of descriptors from the message.
    pub fn deserialize<'de, T: From<OwnedFd>, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
        (0..usize::deserialize(deserializer)?).map(|_| take_next_descriptor()).collect()
    }
}

/// Secret bytes, which are copied only into buffers that are wiped when dropped.
pub mod secret {
    use zeroize::Zeroizing;

    use super::*;

    /// Encodes `bytes` without an intermediate copy.
    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytes)
    }

    /// Copies the bytes from the message into a buffer that is wiped when dropped.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Zeroizing<Vec<u8>>, D::Error> {
        Ok(<&[u8]>::deserialize(deserializer)?.to_vec().into())
    }
}

/// A path that need not be UTF-8, which serde's own implementation requires.
pub mod path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use super::*;

    /// Encodes `path` as an `OsStr`.
    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    /// Decodes a path from an `OsString`.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}

fn take_next_descriptor<T: From<OwnedFd>, E: Error>() -> Result<T, E> {
    pop_descriptor().map(T::from).ok_or_else(|| E::custom("a descriptor is missing"))
}
