//! The local SPIs that are in use, and the session that owns each.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::types::{ChildSpi, IkeSpi, SessionId, TunnelId};

#[derive(Default)]
pub struct SpiTable {
    /// The owner is `None` during the handshake.
    ike_owners: HashMap<IkeSpi, Option<SessionId>>,
    /// The SPIs in outstanding IKE SA rekey requests. The peer may use one before its response arrives.
    offered_ike_spis: HashSet<IkeSpi>,
    child_owners: HashMap<ChildSpi, ChildOwner>,
    /// The outbound and the inbound SPI of each Child SA.
    by_outbound_spi: BTreeSet<(ChildSpi, ChildSpi)>,
    /// Inbound SPIs that are offered, installed, not yet removed, or used by manually keyed SAs.
    reserved_child_spis: HashSet<ChildSpi>,
}

/// The session that negotiated a Child SA, and the tunnel whose traffic it carries.
#[derive(Clone, Copy)]
pub struct ChildOwner {
    pub session: SessionId,
    pub tunnel: TunnelId,
}

impl SpiTable {
    pub fn insert_ike_spi(&mut self, spi: IkeSpi, owner: Option<SessionId>) {
        self.ike_owners.insert(spi, owner);
    }

    pub fn remove_ike_spi(&mut self, spi: IkeSpi) {
        self.ike_owners.remove(&spi);
    }

    pub fn has_ike_spi(&self, spi: IkeSpi) -> bool {
        self.ike_owners.contains_key(&spi)
    }

    /// Returns the local SPIs of all IKE SAs and handshakes, in ascending order.
    pub fn list_ike_spis(&self) -> BTreeSet<IkeSpi> {
        self.ike_owners.keys().copied().collect()
    }

    pub fn find_session(&self, spi: IkeSpi) -> Option<SessionId> {
        *self.ike_owners.get(&spi)?
    }

    pub fn set_ike_spi_offered(&mut self, spi: IkeSpi, is_offered: bool) {
        if is_offered {
            self.offered_ike_spis.insert(spi);
        } else {
            self.offered_ike_spis.remove(&spi);
        }
    }

    pub fn is_ike_spi_offered(&self, spi: IkeSpi) -> bool {
        self.offered_ike_spis.contains(&spi)
    }

    pub fn set_child_spi_reserved(&mut self, spi: ChildSpi, is_reserved: bool) {
        if is_reserved {
            self.reserved_child_spis.insert(spi);
        } else {
            self.reserved_child_spis.remove(&spi);
        }
    }

    pub fn is_child_spi_reserved(&self, spi: ChildSpi) -> bool {
        self.reserved_child_spis.contains(&spi)
    }

    pub fn insert_child(&mut self, inbound_spi: ChildSpi, outbound_spi: ChildSpi, owner: ChildOwner) {
        self.child_owners.insert(inbound_spi, owner);
        self.by_outbound_spi.insert((outbound_spi, inbound_spi));
        self.reserved_child_spis.insert(inbound_spi);
    }

    /// Leaves `inbound_spi` reserved, because a deleted Child SA still receives for a time.
    pub fn remove_child(&mut self, inbound_spi: ChildSpi, outbound_spi: ChildSpi) {
        self.child_owners.remove(&inbound_spi);
        self.by_outbound_spi.remove(&(outbound_spi, inbound_spi));
    }

    pub fn find_child_owner(&self, inbound_spi: ChildSpi) -> Option<ChildOwner> {
        self.child_owners.get(&inbound_spi).copied()
    }

    /// Different peers may choose the same `outbound_spi`, so there can be several.
    pub fn find_sessions_by_outbound_spi(&self, outbound_spi: ChildSpi) -> impl Iterator<Item = SessionId> {
        let matches = self.by_outbound_spi.range((outbound_spi, ChildSpi(0))..=(outbound_spi, ChildSpi(u32::MAX)));
        matches.map(|(_, inbound_spi)| self.child_owners[inbound_spi].session)
    }

    /// Returns the number of Child SAs by inbound SPI and by outbound SPI, and the number of reserved SPIs.
    #[cfg(test)]
    pub fn count_child_spis(&self) -> [usize; 3] {
        [self.child_owners.len(), self.by_outbound_spi.len(), self.reserved_child_spis.len()]
    }

    #[cfg(test)]
    pub fn has_offered_ike_spis(&self) -> bool {
        !self.offered_ike_spis.is_empty()
    }
}
