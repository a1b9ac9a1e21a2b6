//! The `[metrics]` table.

use std::net::{Ipv4Addr, SocketAddr};

use sprat_text::toml_reader::{ConfigError, Section};

const KEYS: &[&str] = &["listen"];
const DEFAULT_PORT: u16 = 7296;

pub fn read(file: &Section<'_>) -> Result<Option<SocketAddr>, ConfigError> {
    let Some(table) = file.get("metrics") else { return Ok(None) };
    let listen = table.get_section("[metrics]", KEYS)?.get("listen");
    listen.map_or(Ok(make_loopback_address(DEFAULT_PORT)), |field| field.parse_scalar(parse_listen_address)).map(Some)
}

fn parse_listen_address(text: &str) -> Result<SocketAddr, String> {
    let port = text.to_lowercase().trim_start_matches("localhost:").parse();
    let address = port.map(make_loopback_address).ok().or(text.parse().ok());
    address.filter(|address| address.port() != 0).ok_or(format!(
        "{text:.64?} is neither a port nor an address with a port; write {DEFAULT_PORT} for loopback, or one such as \
         \"192.0.2.1:{DEFAULT_PORT}\" or \"[::]:{DEFAULT_PORT}\""
    ))
}

fn make_loopback_address(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
