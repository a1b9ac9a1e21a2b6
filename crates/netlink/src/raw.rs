//! Netlink messages as bytes, for what `rtnetlink` does not support (nftables) or sends too slowly (thousands of
//! routes).

use std::io::{self, Read};
use std::os::fd::{AsRawFd, RawFd};

use nix::sys::socket::{NetlinkAddr, bind, setsockopt, sockopt};
use nix::{libc, setsockopt_impl, sockopt_impl};
use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const HEADER_LEN: usize = 16;
const NESTED: u16 = libc::NLA_F_NESTED as u16;
/// The kernel puts at most 32 KiB of a dump in one datagram.
const DATAGRAM_LEN: usize = 1 << 16;

/// Encodes a list of attributes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AttributeWriter(pub Vec<u8>);

/// Decodes a list of attributes. A missing or malformed attribute reads as empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct AttributeReader<'a>(pub &'a [u8]);

/// Requests that are sent to the kernel in one system call. Each has its index as its sequence number.
#[derive(Default)]
pub(crate) struct RequestBatch {
    bytes: Vec<u8>,
    count: u32,
}

/// A non-blocking netlink socket. The kernel has processed a request and queued its response when `send` returns.
pub(crate) struct RawSocket(Socket);

sockopt_impl!(StrictCheck, SetOnly, libc::SOL_NETLINK, libc::NETLINK_GET_STRICT_CHK, bool);

impl AttributeWriter {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with_bytes(mut self, kind: u16, value: &[u8]) -> Self {
        let len = u16::try_from(4 + value.len()).expect("long lists are sent in parts");
        self.0.extend([len.to_ne_bytes(), kind.to_ne_bytes()].as_flattened());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn with_string(self, kind: u16, value: &str) -> Self {
        self.with_bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    /// Appends `value` in network byte order, as netfilter expects.
    pub fn with_u32(self, kind: u16, value: u32) -> Self {
        self.with_bytes(kind, &value.to_be_bytes())
    }

    pub fn with_nested(self, kind: u16, inner: &Self) -> Self {
        self.with_bytes(kind | NESTED, &inner.0)
    }
}

impl<'a> AttributeReader<'a> {
    pub fn iter(self) -> impl Iterator<Item = (u16, AttributeReader<'a>)> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let &[a, b, c, d] = rest.first_chunk()?;
            let len = usize::from(u16::from_ne_bytes([a, b]));
            let value = rest.get(4..len)?;
            rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
            Some((u16::from_ne_bytes([c, d]) & libc::NLA_TYPE_MASK as u16, AttributeReader(value)))
        })
    }

    pub fn get(self, kind: u16) -> AttributeReader<'a> {
        self.iter().find(|(found, _)| *found == kind).map_or(AttributeReader(&[]), |(_, value)| value)
    }

    pub fn get_string(self, kind: u16) -> &'a str {
        let value = self.get(kind).0.split(|byte| *byte == 0).next();
        str::from_utf8(value.unwrap_or_default()).unwrap_or_default()
    }

    pub fn get_u32(self, kind: u16) -> Option<u32> {
        Some(u32::from_be_bytes(self.get(kind).0.try_into().ok()?))
    }

    pub fn get_u64(self, kind: u16) -> Option<u64> {
        Some(u64::from_be_bytes(self.get(kind).0.try_into().ok()?))
    }
}

impl RequestBatch {
    pub fn push(&mut self, kind: u16, flags: i32, body: &[&[u8]]) {
        let len = HEADER_LEN + body.iter().map(|part| part.len()).sum::<usize>();
        self.bytes.extend((len as u32).to_ne_bytes());
        self.bytes.extend([kind, (libc::NLM_F_REQUEST | flags) as u16].map(u16::to_ne_bytes).as_flattened());
        self.bytes.extend([self.count, 0].map(u32::to_ne_bytes).as_flattened());
        for part in body {
            self.bytes.extend(*part);
        }
        self.count += 1;
    }
}

impl RawSocket {
    /// `groups` is the bit mask of the multicast groups to subscribe to.
    pub fn open(protocol: i32, groups: u32) -> io::Result<Self> {
        let socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW.nonblocking(), Some(protocol.into()))?;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups))?;
        Ok(Self(socket))
    }

    /// Sends `requests`, and returns the index and the error of each that failed.
    pub fn send(&self, requests: &RequestBatch) -> io::Result<Vec<(usize, io::Error)>> {
        self.transmit(requests)?;
        let mut failures = Vec::new();
        let received =
            self.receive(|kind, index, body| failures.extend(parse_error(kind, body).map(|error| (index, error))));
        // If the errors overflowed the receive buffer, the first ones are still queued, and they suffice.
        if received.is_err() && failures.is_empty() {
            self.receive(|kind, index, body| failures.extend(parse_error(kind, body).map(|error| (index, error))))?;
        }
        Ok(failures)
    }

    /// Sends a dump request, and returns the body of each message in the response.
    pub fn dump(&self, kind: u16, body: &[&[u8]]) -> io::Result<Vec<Vec<u8>>> {
        self.start_dump(kind, body)?;
        let (mut bodies, mut failure) = (Vec::new(), None);
        self.receive(|kind, _, body| match kind.into() {
            libc::NLMSG_ERROR | libc::NLMSG_DONE => failure = parse_error(kind, body),
            _ => bodies.push(body.to_vec()),
        })?;
        failure.map_or(Ok(bodies), Err)
    }

    /// Sends a dump request, whose response the caller reads.
    pub fn start_dump(&self, kind: u16, body: &[&[u8]]) -> io::Result<()> {
        let mut request = RequestBatch::default();
        request.push(kind, libc::NLM_F_DUMP, body);
        self.transmit(&request)
    }

    /// Passes the type, the sequence number and the body of every queued message to `handle_message`.
    pub fn receive(&self, mut handle_message: impl FnMut(u16, usize, &[u8])) -> io::Result<()> {
        while self.receive_datagram(&mut handle_message)? {}
        Ok(())
    }

    /// As [`receive`](Self::receive), for one datagram. Returns false if none was queued.
    pub fn receive_datagram(&self, mut handle_message: impl FnMut(u16, usize, &[u8])) -> io::Result<bool> {
        let mut buffer = [0; DATAGRAM_LEN];
        let mut rest = match (&self.0).read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            len => &buffer[..len?],
        };
        while let Some(header) = rest.first_chunk::<HEADER_LEN>() {
            let read_word = |index: usize| u32::from_ne_bytes(header.as_chunks().0[index]) as usize;
            let body = rest.get(HEADER_LEN..read_word(0)).ok_or(io::ErrorKind::InvalidData)?;
            handle_message(u16::from_ne_bytes([header[4], header[5]]), read_word(2), body);
            rest = rest.get(read_word(0).next_multiple_of(4)..).unwrap_or_default();
        }
        Ok(true)
    }

    /// Makes the kernel apply the attributes of a dump request as filters (Linux 4.20).
    pub fn enable_dump_filters(&self) -> io::Result<()> {
        Ok(setsockopt(&self.0, StrictCheck, &true)?)
    }

    /// Sets the receive buffer's size. `SO_RCVBUFFORCE` fails in a user namespace; there the system's limit applies.
    pub fn set_receive_buffer(&self, bytes: usize) -> io::Result<()> {
        Ok(setsockopt(&self.0, sockopt::RcvBufForce, &bytes)
            .or_else(|_| setsockopt(&self.0, sockopt::RcvBuf, &bytes))?)
    }

    /// Registers the socket with the current tokio runtime, for reading.
    #[expect(unsafe_code)]
    pub fn register(self) -> io::Result<AsyncFd<Self>> {
        // SAFETY: the socket owns its descriptor, which stays open and unchanged until the socket is dropped.
        Ok(unsafe { AsyncFd::register_with_interest(self, Interest::READABLE) }?)
    }

    fn transmit(&self, requests: &RequestBatch) -> io::Result<()> {
        let buffer_len = requests.bytes.len() + DATAGRAM_LEN;
        // `SO_SNDBUFFORCE` fails in a user namespace; there the system's limit applies.
        setsockopt(&self.0, sockopt::SndBufForce, &buffer_len)
            .or_else(|_| setsockopt(&self.0, sockopt::SndBuf, &buffer_len))?;
        self.0.send(&requests.bytes).map(drop)
    }
}

impl AsRawFd for RawSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

pub(crate) fn parse_error(kind: u16, body: &[u8]) -> Option<io::Error> {
    let code = i32::from_ne_bytes(*body.first_chunk()?);
    (matches!(kind.into(), libc::NLMSG_ERROR | libc::NLMSG_DONE) && code < 0)
        .then(|| io::Error::from_raw_os_error(-code))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn attributes_round_trip_and_malformed_ones_end_the_list() {
        let written =
            AttributeWriter::new().with_string(1, "sprat").with_nested(2, &AttributeWriter::new().with_u32(7, 7296));
        let fields = AttributeReader(&written.0);
        assert_eq!((fields.get_string(1), fields.get(2).get_u32(7), fields.get_u32(3)), ("sprat", Some(7296), None));

        let mut random = StdRng::seed_from_u64(7296);
        for _ in 0..10_000 {
            let mut corrupt = written.0[..random.random_range(1..=written.0.len())].to_vec();
            let index = random.random_range(0..corrupt.len());
            corrupt[index] = random.random_range(0..32);
            assert!(
                AttributeReader(&corrupt).iter().map(|(_, value)| 4 + value.0.len()).sum::<usize>() <= corrupt.len()
            );
        }
    }
}
