//! Proposals as lists of numbered transforms, as a peer sends them (RFC 7296 section 3.3).

/// The parts of a received message that determine which proposal is chosen.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub proposals: &'a [Proposal],
    /// The group of the message's key exchange value.
    pub sent_group: Option<u16>,
    /// Whether the sender announced IKE_INTERMEDIATE.
    pub supports_intermediate: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub number: u8,
    pub protocol: Protocol,
    pub spi: Vec<u8>,
    pub transforms: Vec<Transform>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Protocol(pub u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transform {
    pub kind: TransformKind,
    pub id: u16,
    pub key_bits: Option<u16>,
    /// Such a transform equals no local one, and so is never chosen (section 3.3.6).
    pub has_unknown_attribute: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransformKind(pub u8);

impl Protocol {
    pub const IKE: Self = Self(1);
    pub const ESP: Self = Self(3);
}

impl TransformKind {
    pub const CIPHER: Self = Self(1);
    pub const PRF: Self = Self(2);
    pub const INTEGRITY: Self = Self(3);
    pub const GROUP: Self = Self(4);
    pub const SEQUENCE: Self = Self(5);
    /// The first of the seven additional key exchanges (RFC 9370 section 2.2.1).
    pub const ADDITIONAL: Self = Self(6);

    pub fn is_additional(self) -> bool {
        (Self::ADDITIONAL.0..Self::ADDITIONAL.0 + 7).contains(&self.0)
    }

    pub fn with_id(self, id: u16) -> Transform {
        Transform { kind: self, id, key_bits: None, has_unknown_attribute: false }
    }
}
