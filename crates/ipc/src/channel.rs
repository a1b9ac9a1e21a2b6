//! Messages over a Unix stream. Each is a header, the encoded bytes, and one more byte for each batch of descriptors.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use zeroize::Zeroizing;

use crate::Message;

/// The sending half of a [`channel`].
pub struct Sender(OwnedWriteHalf);

/// The receiving half of a [`channel`].
pub struct Receiver {
    stream: OwnedReadHalf,
    limits: Limits,
}

/// The maximum size of a received message. A larger one is rejected as soon as its header is read.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The maximum length of the encoded payload.
    pub bytes: u32,
    /// The maximum number of descriptors.
    pub descriptors: u32,
}

/// The kernel's `SCM_MAX_FD`.
const MAX_DESCRIPTORS_PER_BATCH: usize = 253;
const CONTROL_BUFFER_LEN: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS_PER_BATCH));
/// The tag, the byte count and the descriptor count.
type Header = [[u8; 4]; 3];

/// Splits `stream` into a sender, and a receiver that enforces `limits`. Needs a tokio runtime.
///
/// Neither half can be used again after an error, or after one of its calls is cancelled.
pub fn channel(stream: std::os::unix::net::UnixStream, limits: Limits) -> io::Result<(Sender, Receiver)> {
    stream.set_nonblocking(true)?;
    let (stream, writer) = tokio::net::UnixStream::from_std(stream)?.into_split();
    Ok((Sender(writer), Receiver { stream, limits }))
}

impl Limits {
    /// Accepts a message of any size.
    pub const NONE: Self = Self { bytes: u32::MAX, descriptors: u32::MAX };
}

impl Sender {
    /// Sends `message` with `tag`, by which the caller can match a response to its request.
    pub async fn send(&mut self, tag: u32, message: Message) -> io::Result<()> {
        let descriptors = message.descriptors?;
        let count = |len| u32::try_from(len).map_err(io::Error::other);
        let header: Header = [tag, count(message.bytes.len())?, count(descriptors.len())?].map(u32::to_ne_bytes);
        // A single write wakes the receiver only once.
        self.0.write_all(&Zeroizing::new([header.as_flattened(), &message.bytes].concat())).await?;
        for batch in descriptors.chunks(MAX_DESCRIPTORS_PER_BATCH) {
            let stream = self.0.as_ref();
            stream.async_io(Interest::WRITABLE, || send_batch(stream, batch)).await?;
        }
        Ok(())
    }
}

impl Receiver {
    /// Returns the next message and its tag. Fails with `InvalidData` if the message exceeds the [`Limits`].
    pub async fn receive(&mut self) -> io::Result<(u32, Message)> {
        let mut header = Header::default();
        self.stream.read_exact(header.as_flattened_mut()).await?;
        let [tag, len, count] = header.map(u32::from_ne_bytes);
        if len > self.limits.bytes || count > self.limits.descriptors {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the message is over the limit"));
        }
        let mut bytes = Zeroizing::new(vec![0; len as usize]);
        self.stream.read_exact(&mut bytes).await?;
        let (stream, mut descriptors) = (self.stream.as_ref(), Vec::new());
        for _ in (0..count).step_by(MAX_DESCRIPTORS_PER_BATCH) {
            stream.async_io(Interest::READABLE, || receive_batch(stream, &mut descriptors)).await?;
        }
        // The kernel closes the descriptors that would exceed this process's `RLIMIT_NOFILE`.
        let descriptors = if descriptors.len() == count as usize { Ok(descriptors) } else { Err(Errno::MFILE.into()) };
        Ok((tag, Message { bytes, descriptors }))
    }
}

fn send_batch(stream: impl AsFd, batch: &[OwnedFd]) -> io::Result<()> {
    let (batch, mut space) =
        (Vec::from_iter(batch.iter().map(AsFd::as_fd)), [MaybeUninit::uninit(); CONTROL_BUFFER_LEN]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&batch)), "the space holds a batch");
    Ok(sendmsg(stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)?)
}

fn receive_batch(stream: impl AsFd, descriptors: &mut Vec<OwnedFd>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BUFFER_LEN];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    if recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(batch) = message {
            descriptors.extend(batch);
        }
    }
    Ok(())
}
