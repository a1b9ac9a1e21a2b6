//! Formats the status as text: a few tunnels in detail or many in a table, followed by the gateway's summary.

use std::fmt::{self, Display, Formatter};

use sprat_text::Printable;

use super::{State, Status, TunnelStatus, format_counts, format_quantity, format_table};

/// Displays a [`Status`] as text.
pub struct Overview<'a> {
    /// The status to display.
    pub status: &'a Status,
    /// Whether the table lists every tunnel, regardless of the row limit.
    pub lists_all: bool,
}

const MAX_DETAILED_TUNNELS: usize = 3;
const MAX_ROWS: usize = 30;

impl Display for Overview<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let status = self.status;
        if status.tunnels.len() <= MAX_DETAILED_TUNNELS {
            for tunnel in &status.tunnels {
                writeln!(f, "{tunnel}")?;
            }
        } else {
            self.write_table(f)?;
        }
        if let Some(fpga) = &status.fpga {
            writeln!(f, "{fpga}")?;
        }
        let mut write_line = |label: &str, text: &dyn Display| writeln!(f, "{label:<11}{}", Printable(text));
        write_line("tunnels", &status.format_state_counts())?;
        write_line("guards", &status.guards)?;
        for warning in &status.guards.warnings {
            write_line("warning", warning)?;
        }
        if let Some(privilege) = &status.privilege {
            write_line("privilege", privilege)?;
            for warning in &privilege.warnings {
                write_line("warning", warning)?;
            }
        }
        for (name, volume) in &status.backends {
            write_line("backend", &format_args!("{name}: {volume}"))?;
        }
        write_line("drops", &format_counts(&status.drops))
    }
}

impl Overview<'_> {
    fn write_table(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut tunnels: Vec<_> = self.status.tunnels.iter().collect();
        tunnels.sort_by_key(|tunnel| (tunnel.state == State::Up, tunnel.get_first_problem().is_none()));
        let (displayed, hidden) =
            tunnels.split_at(if self.lists_all { usize::MAX } else { MAX_ROWS }.min(tunnels.len()));
        let rows = displayed.iter().map(|tunnel| {
            let [bytes_in, bytes_out] =
                [tunnel.traffic.bytes_in, tunnel.traffic.bytes_out].map(|bytes| format_quantity(bytes as f64, "B"));
            let peer = tunnel.sending_child().map_or("", |child| &child.peer).into();
            [
                tunnel.name.clone(),
                tunnel.format_state(),
                peer,
                bytes_in,
                bytes_out,
                tunnel.get_first_problem().unwrap_or("").into(),
            ]
        });
        for line in format_table(["TUNNEL", "STATE", "PEER", ">IN", ">OUT", "NOTE"], rows) {
            writeln!(f, "{line}")?;
        }
        if !hidden.is_empty() {
            writeln!(f, "and {} more: --all lists them, and `sprat status NAME` shows one in full", hidden.len())?;
        }
        writeln!(f)
    }
}

impl Status {
    /// Counts the tunnels by state, such as `998 up, 2 down; 1 with warnings`.
    pub fn format_state_counts(&self) -> String {
        let count = |is_counted: &dyn Fn(&TunnelStatus) -> bool| {
            self.tunnels.iter().filter(|tunnel| is_counted(tunnel)).count()
        };
        let states = [State::Up, State::Connecting, State::Down, State::Expired].into_iter().filter_map(|state| {
            let tunnels = count(&|tunnel| tunnel.state == state);
            (tunnels > 0 || state == State::Up).then(|| format!("{tunnels} {state}"))
        });
        let states = states.collect::<Vec<_>>().join(", ");
        match count(&|tunnel| !tunnel.warnings.is_empty()) {
            0 => states,
            warned => format!("{states}; {warned} with warnings"),
        }
    }
}

impl TunnelStatus {
    /// Formats the state, as `standby` if the tunnel is up but not sending.
    pub fn format_state(&self) -> String {
        if self.state == State::Up && !self.sending { "standby".into() } else { self.state.to_string() }
    }

    /// Returns the last error, or else the first warning.
    pub fn get_first_problem(&self) -> Option<&str> {
        self.last_error.as_ref().or(self.warnings.first()).map(String::as_str)
    }

    /// The first SA pair that is used for sending.
    pub fn sending_child(&self) -> Option<&super::ChildStatus> {
        self.children.iter().find(|child| child.sending)
    }
}
