//! Queries the offload features of a network interface.

use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use nix::libc;

use crate::nftables::encode_interface_name;

/// An offload feature. The discriminant is the `ETHTOOL_G*` command that reads it.
#[derive(Clone, Copy)]
pub enum Feature {
    /// Transmit checksum offload.
    TransmitChecksum = 0x16,
    /// Generic receive offload (GRO).
    ReceiveOffload = 0x2b,
}

nix::ioctl_readwrite_bad!(
    /// The `SIOCETHTOOL` ioctl.
    ethtool,
    libc::SIOCETHTOOL,
    libc::ifreq
);

/// Returns whether `feature` is enabled on `interface`.
#[expect(unsafe_code)]
pub fn is_enabled(interface: &str, feature: Feature) -> io::Result<bool> {
    let mut command_and_value = [feature as u32, 0];
    let mut request = libc::ifreq {
        ifr_name: encode_interface_name(interface).map(|byte| byte as libc::c_char),
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: command_and_value.as_mut_ptr().cast() },
    };
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: for these commands the kernel reads and rewrites one `ifreq` and the two words that it points to. Both
    // outlive the call.
    unsafe { ethtool(socket.as_raw_fd(), &raw mut request) }?;
    Ok(command_and_value[1] != 0)
}
