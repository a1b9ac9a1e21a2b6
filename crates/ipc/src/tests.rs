use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Limits, Message, Receiver, Sender, channel};

#[derive(Serialize, Deserialize)]
struct TestPayload {
    #[serde(with = "crate::descriptor")]
    first: UnixStream,
    #[serde(with = "crate::secret")]
    bytes: Zeroizing<Vec<u8>>,
    #[serde(with = "crate::path")]
    path: PathBuf,
    #[serde(with = "crate::descriptors")]
    others: Vec<UnixStream>,
}

/// Builds a payload in which each descriptor yields its own index when it is read.
fn build_payload(len: usize, others: u16) -> TestPayload {
    let open_numbered_stream = |number: u16| {
        let (mut writer, reader) = UnixStream::pair().unwrap();
        writer.write_all(&number.to_be_bytes()).unwrap();
        reader
    };
    let path = <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(vec![b'/', 0xff]).into();
    TestPayload {
        first: open_numbered_stream(0),
        bytes: vec![7; len].into(),
        path,
        others: (1..=others).map(open_numbered_stream).collect(),
    }
}

fn open_channel(limits: Limits) -> (Sender, Receiver) {
    let (local, remote) = UnixStream::pair().unwrap();
    (channel(local, limits).unwrap().0, channel(remote, limits).unwrap().1)
}

#[tokio::test]
async fn message_round_trips_with_each_descriptor_in_its_field() {
    let (mut sender, mut receiver) = open_channel(Limits::NONE);
    for (len, others) in [(0, 0), (1 << 20, 1), (5, 252), (5, 253)] {
        let message = Message::encode_message(&build_payload(len, others)).unwrap();
        let ((), (tag, message)) = tokio::try_join!(sender.send(others.into(), message), receiver.receive()).unwrap();
        let received: TestPayload = message.decode_message().unwrap();
        assert_eq!((tag, received.others.len(), &*received.bytes), (others.into(), others.into(), &vec![7; len]));
        assert_eq!(received.path.as_os_str().as_encoded_bytes(), [b'/', 0xff]);
        for (index, mut stream) in (0u16..).zip([received.first].into_iter().chain(received.others)) {
            let mut number = [0; 2];
            stream.read_exact(&mut number).unwrap();
            assert_eq!(number, index.to_be_bytes());
        }
    }
    drop(sender);
    assert_eq!(receiver.receive().await.err().unwrap().kind(), ErrorKind::UnexpectedEof);
}

#[tokio::test]
async fn message_over_either_limit_is_rejected() {
    for limits in [Limits { bytes: 99, ..Limits::NONE }, Limits { descriptors: 0, ..Limits::NONE }] {
        let (mut sender, mut receiver) = open_channel(limits);
        sender.send(0, Message::encode_message(&build_payload(100, 0)).unwrap()).await.unwrap();
        assert_eq!(receiver.receive().await.err().unwrap().kind(), ErrorKind::InvalidData);
    }
}

#[test]
fn too_few_or_too_many_descriptors_or_bytes_are_malformed() {
    let changes: [fn(&mut Message); 4] = [
        |message| drop(message.descriptors.as_mut().unwrap().pop()),
        |message| message.descriptors.as_mut().unwrap().push(UnixStream::pair().unwrap().0.into()),
        |message| _ = message.bytes.pop(),
        |message| message.bytes.push(0),
    ];
    for change in changes {
        let mut message = Message::encode_message(&build_payload(3, 2)).unwrap();
        change(&mut message);
        assert_eq!(message.decode_message::<TestPayload>().err().unwrap().kind(), ErrorKind::InvalidData);
    }
}

#[test]
fn corrupt_bytes_do_not_panic_the_decoder() {
    let (mut rng, payload) = (rand::rngs::StdRng::seed_from_u64(1), build_payload(3, 2));
    let mut rejected_count = 0;
    for _ in 0..2000 {
        let mut message = Message::encode_message(&payload).unwrap();
        let index = rng.random_range(0..message.bytes.len());
        message.bytes[index] = rng.random();
        rejected_count += usize::from(message.decode_message::<TestPayload>().is_err());
    }
    assert!(rejected_count > 500);
}
