//! The IDs of sprat's routing tables.

use std::ops::RangeInclusive;

use super::MARK;

pub const SPLIT_TABLE: u32 = MARK;
pub const FULL_TABLE: u32 = MARK + 1;
pub const FULL_GUARD_TABLE: u32 = MARK + 2;
pub const ROUTE_BASED_TABLE: u32 = MARK + 3;
pub const ROUTE_BASED_FULL_TABLE: u32 = MARK + 4;
/// No rule selects this table. `sprat release` passes a prefix to the daemon by adding a route to it, which takes the
/// privilege that changing the guards directly would, and which the unprivileged process cannot do.
pub const RELEASE_TABLE: u32 = MARK + 5;
/// The routing tables that belong to sprat.
pub const TABLES: RangeInclusive<u32> = SPLIT_TABLE..=RELEASE_TABLE;
