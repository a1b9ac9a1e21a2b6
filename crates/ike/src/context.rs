//! What a handshake or a session can access apart from its own state.

use crate::services::Services;
use crate::tunnel::registry::TunnelRegistry;

/// Borrowed from the endpoint for one call. It gives no access to any handshake or session.
pub struct Context<'a> {
    pub services: &'a mut Services,
    pub tunnels: &'a mut TunnelRegistry,
}
