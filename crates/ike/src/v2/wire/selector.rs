//! The Traffic Selector payload (RFC 7296 section 3.13).

use std::net::IpAddr;

use sprat_ipsec::Selector;

use super::{Malformed, Reader, emit_structure};
use crate::MAX_SELECTORS;

const IPV4_RANGE: u8 = 7;
const IPV6_RANGE: u8 = 8;

/// Selectors of unknown types and empty ranges are left out, which only narrows the offer.
pub(super) fn parse_all(mut body: Reader) -> Result<Vec<Selector>, Malformed> {
    let [count, ..] = body.read_array::<4>()?;
    let mut selectors = Vec::new();
    for _ in 0..count {
        selectors.extend(match body.read_structure()? {
            ([IPV4_RANGE, protocol], range) => parse_range::<4>(protocol, range)?,
            ([IPV6_RANGE, protocol], range) => parse_range::<16>(protocol, range)?,
            _ => None,
        });
    }
    body.finish()?;
    Ok(selectors)
}

pub(super) fn emit_all(selectors: &[Selector], out: &mut Vec<u8>) {
    let selectors = &selectors[..selectors.len().min(MAX_SELECTORS)];
    out.extend([selectors.len() as u8, 0, 0, 0]);
    for selector in selectors {
        let addresses = selector.addresses();
        let kind = if addresses.start().is_ipv4() { IPV4_RANGE } else { IPV6_RANGE };
        emit_structure(out, [kind, selector.protocol()], |out| {
            out.extend(selector.ports().start().to_be_bytes());
            out.extend(selector.ports().end().to_be_bytes());
            for address in [addresses.start(), addresses.end()] {
                match address {
                    IpAddr::V4(address) => out.extend(address.octets()),
                    IpAddr::V6(address) => out.extend(address.octets()),
                }
            }
        });
    }
}

fn parse_range<const N: usize>(protocol: u8, mut range: Reader) -> Result<Option<Selector>, Malformed>
where
    IpAddr: From<[u8; N]>,
{
    let ports = range.read_u16()?..=range.read_u16()?;
    let addresses = IpAddr::from(range.read_array::<N>()?)..=IpAddr::from(range.read_array::<N>()?);
    range.finish()?;
    Ok(Selector::new(addresses, protocol, ports))
}
