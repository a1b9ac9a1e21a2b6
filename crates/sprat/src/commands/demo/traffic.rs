//! Latency and throughput measurements for the demo, which depends on neither ping nor iperf.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use socket2::{Domain, Protocol, SockRef, Socket, Type};
use sprat_ip::checksum::PartialChecksum;

pub const PING_COUNT: usize = 200;
pub const PING_INTERVAL: Duration = Duration::from_millis(2);
const SOCKET_TIMEOUT: Duration = Duration::from_secs(30);
const ECHO_REQUEST: u8 = 8;
const CHUNK_LEN: usize = 128 << 10;

/// Returns the median round-trip time of ICMP echo requests to `target`.
pub fn measure_round_trip_time(target: Ipv4Addr) -> io::Result<Duration> {
    let mut socket = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::ICMPV4))?;
    socket.connect(&SocketAddr::from((target, 0)).into())?;
    socket.set_read_timeout(Some(SOCKET_TIMEOUT))?;
    let mut round_trip_times = Vec::new();
    for sequence in 0..PING_COUNT {
        let mut request = [0; 64];
        request[0] = ECHO_REQUEST;
        sprat_ip::write_be16(&mut request, 6, sequence as u16);
        let checksum = PartialChecksum::from_bytes(&request).finish();
        sprat_ip::write_be16(&mut request, 2, checksum);

        let start = Instant::now();
        socket.write_all(&request)?;
        // The socket is connected, so it receives only the target's reply.
        socket.read_exact(&mut [0; sprat_ip::IPV4_HEADER_LEN + 64])?;
        round_trip_times.push(start.elapsed());
        std::thread::sleep(PING_INTERVAL);
    }
    round_trip_times.sort();
    Ok(round_trip_times[PING_COUNT / 2])
}

/// Returns the throughput of a TCP stream to `listener`, which belongs to the other namespace, in gigabits per second.
/// `window` limits the bytes in flight.
pub fn measure_tcp_throughput(listener: TcpListener, duration: Duration, window: Option<usize>) -> io::Result<f64> {
    let mut sender = TcpStream::connect_timeout(&listener.local_addr()?, SOCKET_TIMEOUT)?;
    let (mut receiver, _) = listener.accept()?;
    if let Some(buffer_size) = window {
        SockRef::from(&sender).set_send_buffer_size(buffer_size)?;
    }
    sender.set_write_timeout(Some(SOCKET_TIMEOUT))?;
    receiver.set_read_timeout(Some(SOCKET_TIMEOUT))?;
    let start = Instant::now();
    let sender_thread = std::thread::spawn(move || {
        let chunk = vec![0x5a; window.unwrap_or(CHUNK_LEN)];
        while start.elapsed() < duration {
            sender.write_all(&chunk)?;
        }
        Ok::<_, io::Error>(())
    });
    let (mut chunk, mut received_bytes) = (vec![0; CHUNK_LEN], 0);
    while let len @ 1.. = receiver.read(&mut chunk)? {
        received_bytes += len;
    }
    let elapsed = start.elapsed();
    sender_thread.join().expect("a panic ends the process")?;
    Ok(received_bytes as f64 * 8.0 / elapsed.as_nanos() as f64)
}
