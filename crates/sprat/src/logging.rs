//! The daemon's log, on standard error. Each event is one line and one write, so that the output of the daemon's two
//! processes is never interleaved.

use std::fmt::{self, Write};
use std::time::SystemTime;

use serde_json::{Map, Value};
use sprat_text::Printable;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Time, level and message
    Text,
    /// A priority prefix for journald, which adds the time
    Journal,
    /// One JSON object per line
    Json,
}

#[derive(Default)]
struct EventFields {
    message: String,
    extra_fields: Vec<(&'static str, Value)>,
}

pub fn init(level: LevelFilter, format: Option<Format>) {
    let format = format.unwrap_or(if is_journal() { Format::Journal } else { Format::Text });
    // Otherwise a failed write, as on a full disk, would be reported on standard error too, which panics.
    let log = tracing_subscriber::fmt().log_internal_errors(false).with_writer(std::io::stderr).with_max_level(level);
    log.event_format(format).init();
}

/// Compares the device and inode in `JOURNAL_STREAM` with those of standard error, because programs that log elsewhere
/// also inherit the variable.
fn is_journal() -> bool {
    let stderr_id = nix::sys::stat::fstat(std::io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stderr_id.is_ok_and(|stderr_id| std::env::var("JOURNAL_STREAM") == Ok(stderr_id))
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Format {
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut fields = EventFields::default();
        event.record(&mut fields);
        self.write_line(&mut out, SystemTime::now(), *event.metadata().level(), fields)
    }
}

impl Format {
    fn write_line(self, out: &mut impl Write, time: SystemTime, level: Level, fields: EventFields) -> fmt::Result {
        let time = humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH));
        match self {
            Self::Text => writeln!(out, "{time} {level:>5} {}", Printable(fields)),
            Self::Journal => writeln!(out, "<{}>{}", to_syslog_priority(level), Printable(fields)),
            Self::Json => {
                let standard_fields =
                    [("time", time.to_string()), ("level", level.as_str().to_lowercase()), ("message", fields.message)];
                let all_fields =
                    fields.extra_fields.into_iter().chain(standard_fields.map(|(name, text)| (name, text.into())));
                writeln!(out, "{}", Value::Object(Map::from_iter(all_fields.map(|(name, value)| (name.into(), value)))))
            }
        }
    }
}

fn to_syslog_priority(level: Level) -> i32 {
    match level {
        Level::ERROR => nix::libc::LOG_ERR,
        Level::WARN => nix::libc::LOG_WARNING,
        Level::INFO => nix::libc::LOG_INFO,
        _ => nix::libc::LOG_DEBUG,
    }
}

impl Visit for EventFields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = value.into(),
            name => self.extra_fields.push((name, value.into())),
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.extra_fields.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.extra_fields.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.extra_fields.push((field.name(), value.into()));
    }
}

impl fmt::Display for EventFields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        for (name, value) in &self.extra_fields {
            write!(f, " {name}={value}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTROL_CHARACTER_MESSAGE: &str = "a\n<3>b\r\u{1b}[2J";

    fn format_line(format: Format, message: &str) -> String {
        let fields = EventFields {
            message: message.into(),
            extra_fields: vec![("tunnel", "east".into()), ("mtu", 1400.into())],
        };
        let mut line = String::new();
        format.write_line(&mut line, SystemTime::UNIX_EPOCH, Level::WARN, fields).unwrap();
        line
    }

    #[test]
    fn each_format_writes_expected_line() {
        assert_eq!(format_line(Format::Text, "up"), "1970-01-01T00:00:00.000000Z  WARN up tunnel=\"east\" mtu=1400\n");
        assert_eq!(format_line(Format::Journal, "up"), "<4>up tunnel=\"east\" mtu=1400\n");
        let json: Value = serde_json::from_str(&format_line(Format::Json, CONTROL_CHARACTER_MESSAGE)).unwrap();
        let time = "1970-01-01T00:00:00.000000Z";
        assert_eq!(
            json,
            serde_json::json!({"time": time, "level": "warn", "message": CONTROL_CHARACTER_MESSAGE, "tunnel": "east", "mtu": 1400})
        );
    }

    #[test]
    fn control_characters_in_message_are_escaped() {
        for format in [Format::Text, Format::Journal, Format::Json] {
            assert!(
                !format_line(format, CONTROL_CHARACTER_MESSAGE).trim_end().contains(char::is_control),
                "{format:?}"
            );
        }
    }
}
