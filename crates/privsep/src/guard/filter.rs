//! Keeps the nftables table in the kernel, and carries its drop counters from one version of it to the next.
//!
//! `nft flush ruleset` skips a table that a running process owns. From Linux 6.9 such a table can also outlive its
//! owner. On older kernels the daemon installs two tables: an owned one, and a shared one that it repairs.

use std::io;

use nix::libc;
use sprat_netlink::nftables::{self, Connection, Ownership, Table, TableWatcher};

use super::ruleset::{CLEARTEXT_IN, CLEARTEXT_OUT, Ruleset};

/// The name of the table that outlives the daemon.
pub const TABLE: &str = "sprat";
/// The name of the owned copy, on a kernel where an owned table cannot outlive the daemon.
pub const OWNED_TABLE: &str = "sprat_owned";

/// The installed table.
pub struct Filter {
    /// Whether the table is protected against other programs for as long as this value exists.
    is_exclusive: bool,
    /// Opened on first use, since a config without guards needs no nftables.
    connection: Option<Connection>,
    /// The last table that was requested and installed. `None` before that, and after another program changed it.
    requested: Option<Option<Table>>,
    installed: Option<Table>,
    /// Present while another program can change [`TABLE`].
    watch: Option<TableWatcher>,
    /// Set if the table was changed before `watch` was opened.
    needs_repair: bool,
    has_owned_copy: bool,
    /// Packets dropped inbound and outbound by the tables that have been replaced.
    earlier_drops: [u64; 2],
    /// The same for [`TABLE`] and [`OWNED_TABLE`], when they were last read.
    latest_drops: [[u64; 2]; 2],
    /// How often another program changed the table.
    pub repair_count: u64,
    /// Set if the installed table lacks the rules that mark packets.
    pub warning: Option<String>,
}

impl Filter {
    /// Changes nothing yet. The daemon passes `is_exclusive`; a command that exits at once does not.
    pub fn new(is_exclusive: bool) -> Self {
        let (connection, requested, installed, watch, warning) = Default::default();
        let (needs_repair, has_owned_copy, earlier_drops, latest_drops, repair_count) = Default::default();
        Self {
            is_exclusive,
            connection,
            requested,
            installed,
            watch,
            needs_repair,
            has_owned_copy,
            earlier_drops,
            latest_drops,
            repair_count,
            warning,
        }
    }

    /// Returns the error that installing `table` would, and changes nothing.
    pub fn check_table(&mut self, table: &Table) -> io::Result<()> {
        self.connect()?.check_table(TABLE, table)
    }

    /// Atomically replaces the table by that of `ruleset`, unless they are equal.
    pub fn apply_ruleset(&mut self, ruleset: &Ruleset<'_>) -> io::Result<()> {
        let use_marks = ruleset.needs_marks();
        let requested = ruleset.build_table(use_marks);
        if self.requested.as_ref() == Some(&requested) {
            return Ok(());
        }
        (self.requested, self.warning) = (None, None);
        match requested.clone() {
            None => self.remove_tables()?,
            Some(table) => {
                if let Err(error) = self.install_tables(table) {
                    let Some(without_marks) = ruleset.build_table(false).filter(|_| use_marks) else {
                        return Err(error);
                    };
                    self.install_tables(without_marks)?;
                    self.warning = Some(format!(
                        "nftables cannot mark packets ({error}), so connections to the host's outer address, and DNS \
                         or IKE from a remote subnet, may be dropped; load nft_ct and nft_socket, or use `exclude`"
                    ));
                }
            }
        }
        self.requested = Some(requested);
        Ok(())
    }

    /// Returns when another program has changed the table. Cancel safe.
    pub async fn wait_for_ruleset_change(&mut self) {
        match &self.watch {
            Some(_) if self.needs_repair => tokio::task::yield_now().await,
            Some(watch) => watch.wait_for_change().await,
            None => std::future::pending().await,
        }
        (self.requested, self.watch) = (None, None);
        self.repair_count += 1;
    }

    /// Reads the counters from the kernel. Returns whether [`TABLE`] has all of its rules.
    pub fn refresh_counters(&mut self) -> bool {
        let (Some(table), Some(connection)) = (&self.installed, &self.connection) else { return false };
        let expected_rule_count: usize = table.chains.iter().map(|chain| chain.rules.len()).sum();
        let mut is_complete = false;
        for (name, latest) in
            [TABLE, OWNED_TABLE].into_iter().zip(&mut self.latest_drops).take(1 + usize::from(self.has_owned_copy))
        {
            let rules = connection.read_rule_counters(name).unwrap_or_default();
            for (chain, packet_count) in &rules {
                if let Some(index) = [CLEARTEXT_IN, CLEARTEXT_OUT].iter().position(|name| name == chain) {
                    latest[index] = latest[index].max(*packet_count);
                }
            }
            is_complete |= name == TABLE && rules.len() == expected_rule_count;
        }
        is_complete
    }

    /// Returns the packets dropped inbound and outbound, as of the last [`refresh_counters`](Self::refresh_counters).
    pub fn count_drops(&self) -> [u64; 2] {
        [0, 1].map(|index| self.earlier_drops[index] + self.latest_drops[0][index] + self.latest_drops[1][index])
    }

    /// Leaves an ordinary table in the kernel. An `nft` that predates the persist flag lists a table that has only that
    /// flag in a form that it cannot load again.
    pub fn release_ownership(mut self) -> io::Result<()> {
        self.is_exclusive = false;
        self.installed.take().map_or(Ok(()), |table| self.install_tables(table))
    }

    fn connect(&mut self) -> io::Result<&Connection> {
        let connection = self.connection.take().map_or_else(Connection::open, Ok)?;
        Ok(self.connection.insert(connection))
    }

    fn install_tables(&mut self, table: Table) -> io::Result<()> {
        self.refresh_counters();
        let (is_exclusive, had_owned_copy) = (self.is_exclusive, self.has_owned_copy);
        let connection = self.connect()?;
        // Returns false if the kernel does not know the flags.
        let try_install = |name, ownership| match connection.install_table(name, &table, ownership) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EINVAL)) => Ok(false),
            result => result.map(|()| true),
        };
        let is_protected = is_exclusive && !had_owned_copy && try_install(TABLE, Ownership::OwnedPersistent)?;
        let has_owned_copy = is_exclusive && !is_protected && try_install(OWNED_TABLE, Ownership::Owned)?;
        if !is_protected {
            connection.install_table(TABLE, &table, Ownership::Shared)?;
        }
        (self.earlier_drops, self.latest_drops) = (self.count_drops(), Default::default());
        (self.installed, self.has_owned_copy, self.watch) = (Some(table), has_owned_copy, None);
        if is_exclusive && !is_protected {
            // Opened after our own change, so that it reports only those of other programs.
            self.watch = Some(TableWatcher::new(TABLE)?);
            self.needs_repair = !self.refresh_counters();
        }
        Ok(())
    }

    fn remove_tables(&mut self) -> io::Result<()> {
        self.refresh_counters();
        self.watch = None;
        if std::mem::take(&mut self.has_owned_copy) {
            self.connect()?.delete_table(OWNED_TABLE)?;
        }
        if is_installed() {
            self.connect()?.delete_table(TABLE)?;
        }
        self.installed = None;
        Ok(())
    }
}

/// Whether the kernel has the table, whoever installed it. A kernel without nftables does not.
pub fn is_installed() -> bool {
    nftables::read_rule_counters(TABLE).is_ok_and(|rules| !rules.is_empty())
}
