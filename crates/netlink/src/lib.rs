//! Configures the Linux network stack: links, addresses, routes, rules and nftables.

#![warn(missing_docs)]

pub mod ethtool;
pub mod nftables;
mod raw;
pub mod rtnl;
