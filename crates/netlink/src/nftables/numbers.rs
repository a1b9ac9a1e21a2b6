//! The attributes of nf_tables, from the kernel's `linux/netfilter/nf_tables.h`.

/// The attribute in which every object names its table.
pub const TABLE: u16 = 1;
pub const TABLE_FLAGS: u16 = 2;
pub const TABLE_DORMANT: u32 = 1;
pub const TABLE_OWNER: u32 = 2;
pub const TABLE_PERSIST: u32 = 4;
pub const LIST_ITEM: u16 = 1;

pub mod chain {
    pub const NAME: u16 = 3;
    pub const HOOK: u16 = 4;
    pub const POLICY: u16 = 5;
    pub const TYPE: u16 = 7;
    pub const HOOK_NUMBER: u16 = 1;
    pub const HOOK_PRIORITY: u16 = 2;
}

pub mod rule {
    pub const CHAIN: u16 = 2;
    pub const HANDLE: u16 = 3;
    pub const EXPRESSIONS: u16 = 4;
    pub const EXPRESSION_NAME: u16 = 1;
    pub const EXPRESSION_DATA: u16 = 2;
}

pub mod set {
    pub const NAME: u16 = 2;
    pub const FLAGS: u16 = 3;
    pub const KEY_TYPE: u16 = 4;
    pub const KEY_LEN: u16 = 5;
    pub const DESCRIPTION: u16 = 9;
    pub const ID: u16 = 10;
    pub const TIMEOUT: u16 = 11;
    pub const USER_DATA: u16 = 13;
    pub const DESCRIPTION_SIZE: u16 = 1;
    pub const ELEMENTS: u16 = 3;
}

pub mod element {
    pub const KEY: u16 = 1;
    pub const DATA: u16 = 2;
    pub const FLAGS: u16 = 3;
    pub const KEY_END: u16 = 10;
}

pub mod data {
    pub const VALUE: u16 = 1;
    pub const VERDICT: u16 = 2;
    pub const VERDICT_CODE: u16 = 1;
    pub const VERDICT_CHAIN: u16 = 2;
}

pub mod immediate {
    pub const TO: u16 = 1;
    pub const DATA: u16 = 2;
}

pub mod meta {
    pub const TO: u16 = 1;
    pub const KEY: u16 = 2;
    pub const FROM: u16 = 3;
}

pub mod ct {
    pub const TO: u16 = 1;
    pub const KEY: u16 = 2;
    pub const FROM: u16 = 4;
    pub const STATE_ESTABLISHED: u32 = 2;
    pub const STATE_NEW: u32 = 8;
}

pub mod socket {
    pub const KEY: u16 = 1;
    pub const TO: u16 = 2;
    pub const KEY_MARK: u32 = 1;
}

pub mod payload {
    pub const TO: u16 = 1;
    pub const BASE: u16 = 2;
    pub const OFFSET: u16 = 3;
    pub const LEN: u16 = 4;
}

pub mod bitwise {
    pub const FROM: u16 = 1;
    pub const TO: u16 = 2;
    pub const LEN: u16 = 3;
    pub const MASK: u16 = 4;
    pub const XOR: u16 = 5;
}

pub mod cmp {
    pub const FROM: u16 = 1;
    pub const OPERATION: u16 = 2;
    pub const DATA: u16 = 3;
}

pub mod range {
    pub const FROM: u16 = 1;
    pub const OPERATION: u16 = 2;
    pub const FIRST: u16 = 3;
    pub const LAST: u16 = 4;
}

pub mod lookup {
    pub const SET: u16 = 1;
    pub const FROM: u16 = 2;
    pub const TO: u16 = 3;
    pub const FLAGS: u16 = 5;
}

pub mod dynset {
    pub const SET: u16 = 1;
    pub const OPERATION: u16 = 3;
    pub const FROM: u16 = 4;
}

pub mod counter {
    pub const PACKETS: u16 = 2;
}

/// An iptables match or target.
pub mod compat {
    pub const NAME: u16 = 1;
    pub const REVISION: u16 = 2;
    pub const INFO: u16 = 3;
}
