//! The daemon's side of `sprat export-keys`.

use sprat_control::wireshark::Tables;

use super::Gateway;

impl Gateway {
    /// While export is allowed, the keys of the most recently deleted SAs are kept too.
    pub(super) fn allow_key_export(&mut self, is_allowed: bool) {
        if !std::mem::replace(&mut self.is_key_export_allowed, is_allowed) && is_allowed {
            tracing::warn!("allow_key_export is on, so whoever can use the control socket can read the session keys");
        }
        self.ike.set_key_log_enabled(is_allowed);
        self.sa_manager.set_key_log_enabled(is_allowed);
    }

    pub(super) fn export_keys(&self) -> Result<Tables, String> {
        if !self.is_key_export_allowed {
            tracing::warn!("refused to export the session keys, since allow_key_export is off");
            return Err("the config does not allow it; add allow_key_export = true at the top, and reload".into());
        }
        let tables = crate::wireshark::build_tables(self.sa_manager.export_keys(), &self.ike.export_keys());
        tracing::warn!("exported the session keys of {} ESP SAs and {} IKE SAs", tables.esp.len(), tables.ike.len());
        Ok(tables)
    }
}
