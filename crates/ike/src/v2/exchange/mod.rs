//! The IKEv2 exchanges, each in both roles.

mod auth;
mod create_child;
mod followup_ke;
mod informational;
mod intermediate;
mod key_exchange;
mod rekey_ike;
pub mod sa_init;
