//! The server is an in-memory stream, so these tests open no socket.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::*;

const MAX_BYTES: usize = 10;
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1;x=y\r\nc\r\n0\r\nA: b\r\n\r\n";

async fn receive_response(response: &[u8]) -> Result<Response, String> {
    let (client, mut server) = duplex(1 << 20);
    let serve = async move {
        let mut request = [0; 200];
        let len = server.read(&mut request).await.unwrap();
        assert!(request[..len].starts_with(b"GET /My%20CA.crl?a=b HTTP/1.1\r\nhost: crl.invalid:8080\r\n"));
        server.write_all(response).await.unwrap();
    };
    let url = parse_url("HTTP://crl.invalid:8080/My CA.crl?a=b#c").unwrap();
    tokio::join!(send_request(client, &url, MAX_BYTES), serve).0.map_err(|error| format!("{error:#}"))
}

#[tokio::test]
async fn body_is_read_with_each_framing() {
    for response in [
        "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nabc",
        "HTTP/1.0 200 OK\r\n\r\nabc",
        "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\nabc",
        CHUNKED,
    ] {
        assert_eq!(receive_response(response.as_bytes()).await, Ok(Response::Body(b"abc".into())), "{response}");
    }
}

#[tokio::test]
async fn invalid_or_oversized_response_names_its_cause() {
    let long_header = format!("HTTP/1.1 200 OK\r\nA: {}\r\n\r\n", "a".repeat(4 * MAX_HEADER_BYTES));
    for (response, expected) in [
        ("HTTP/1.1 404 Not Found\r\n\r\n", "HTTP status 404"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", "larger than 10 bytes"),
        ("HTTP/1.1 200 OK\r\n\r\n0123456789a", "larger than 10 bytes"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nab", "end of file"),
        (&long_header, "too large"),
    ] {
        let error = receive_response(response.as_bytes()).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn damaged_responses_stay_within_the_limit() {
    let mut rng = StdRng::seed_from_u64(80);
    for _ in 0..3000 {
        let mut response = CHUNKED.as_bytes()[..rng.random_range(40..=CHUNKED.len())].to_vec();
        let index = rng.random_range(0..response.len());
        response[index] = rng.random();
        match receive_response(&response).await {
            Ok(response) => assert!(matches!(response, Response::Body(body) if body.len() <= MAX_BYTES)),
            Err(error) => assert!(!error.contains(char::is_control) && !error.contains("timed out"), "{error}"),
        }
    }
}

#[test]
fn location_resolves_against_the_request_url() {
    let base = parse_url("http://a.invalid:81/pki/ca.crl?x").unwrap();
    for (location, expected) in [
        ("http://[2001:db8::1]:82/b", Some("http://[2001:db8::1]:82/b")),
        ("//b.invalid", Some("http://b.invalid/")),
        ("/b?c=http://d", Some("http://a.invalid:81/b?c=http://d")),
        ("new.crl", Some("http://a.invalid:81/pki/new.crl")),
        ("?y", Some("http://a.invalid:81/pki/ca.crl?y")),
        ("https://b.invalid/", None),
        ("file:///ca.crl", None),
        ("http://user@b.invalid/", None),
        ("http://b.invalid:65616/", None),
        ("/a\r\nHost: b", None),
    ] {
        assert_eq!(resolve_location(&base, location).ok().map(|url| url.to_string()).as_deref(), expected);
    }
}

#[test]
fn random_locations_yield_only_plain_http_urls() {
    let (mut rng, base) = (StdRng::seed_from_u64(3986), parse_url("http://a.invalid/b").unwrap());
    let pieces: Vec<_> = "http://|https://|/|//|:|80|@|[|]|::1|?|#|..|a| |%|\r\n|\0|\\".split('|').collect();
    let mut valid_count = 0;
    for _ in 0..20_000 {
        let location: String = (0..rng.random_range(0..7)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
        let Ok(url) = resolve_location(&base, &location) else { continue };
        let text = url.to_string();
        assert!(text.starts_with("http://") && text.bytes().all(|byte| byte.is_ascii_graphic()), "{location:?}");
        valid_count += 1;
    }
    assert!(valid_count > 1000, "{valid_count}");
}
