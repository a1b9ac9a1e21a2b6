//! Formats text tables and quantities.

use console::{Alignment, measure_text_width, pad_str};
use sprat_text::Printable;

/// Returns a line of headings, and one line for each row. A heading that starts with `>` right-aligns its column.
pub fn format_table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let mut lines = vec![headings.map(|heading| heading.trim_start_matches('>').to_owned())];
    lines.extend(rows.map(|row| row.map(|cell| Printable(cell).to_string())));
    let widths: [_; N] =
        std::array::from_fn(|column| lines.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0));
    let join = |row: &[String; N]| {
        let cells: [_; N] = std::array::from_fn(|column| {
            let alignment = if headings[column].starts_with('>') { Alignment::Right } else { Alignment::Left };
            pad_str(&row[column], widths[column], alignment, None)
        });
        cells.join("  ").trim_end().to_owned()
    };
    lines.iter().map(join).collect()
}

/// Formats `amount` with three significant digits and an SI prefix, such as `1.23 GB`.
pub fn format_quantity(mut amount: f64, unit: &str) -> String {
    let mut prefix = "";
    for larger in ["k", "M", "G", "T", "P", "E"] {
        if amount >= 999.5 {
            (amount, prefix) = (amount / 1000.0, larger);
        }
    }
    let decimals = if prefix.is_empty() { 0 } else { usize::from(amount < 99.95) + usize::from(amount < 9.995) };
    format!("{amount:.decimals$} {prefix}{unit}").trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_have_three_significant_digits() {
        let displayed =
            [0.0, 999.0, 999.6, 12_345.0, 999_499.0, 9.996e9, u64::MAX as f64].map(|n| format_quantity(n, "B"));
        assert_eq!(displayed, ["0 B", "999 B", "1.00 kB", "12.3 kB", "999 kB", "10.0 GB", "18.4 EB"]);
    }

    #[test]
    fn columns_align_by_display_width() {
        let rows = [["東京", "1"], ["a\n", "1000"]].into_iter().map(|row| row.map(String::from));
        assert_eq!(format_table(["NAME", ">N"], rows), ["NAME     N", "東京     1", "a\\n   1000"]);
    }
}
