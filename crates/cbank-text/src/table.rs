//! Text in columns.

use std::io::{self, Write};
use std::ops::RangeBounds;

use crate::plain::plain;

/// A longer cell pushes its own row out, so that one long name does not widen every row.
const WIDEST_COLUMN: usize = 48;

/// Lines up rows of equal length in columns, two spaces apart. The `numbers` columns are aligned to the right.
pub fn columns(rows: &[impl AsRef<[String]>], numbers: impl RangeBounds<usize>) -> String {
    let width = |column: usize| {
        let widths = rows
            .iter()
            .map(|row| plain(&row.as_ref()[column]).chars().count());
        widths.filter(|&it| it <= WIDEST_COLUMN).max().unwrap_or(0)
    };
    let widths = Vec::from_iter((0..rows.first().map_or(0, |it| it.as_ref().len())).map(width));
    let line = |row: &[String]| {
        let cells = (0..row.len()).map(|column| match (plain(&row[column]), widths[column]) {
            (cell, width) if numbers.contains(&column) => format!("{cell:>width$}  "),
            (cell, width) => format!("{cell:width$}  "),
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(|row| line(row.as_ref())).collect()
}

/// [`columns`] under their headings, indented. The first `numbers` columns are aligned to the right.
pub fn headed<const N: usize>(
    indent: &str,
    headings: [&str; N],
    numbers: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = Vec::from_iter([headings.map(String::from)].into_iter().chain(rows));
    let text = columns(&rows, ..numbers);
    text.lines()
        .map(|line| format!("{indent}{line}\n"))
        .collect()
}

/// Writes a [`headed`] table into a report.
pub fn write<const N: usize>(
    out: &mut impl Write,
    headings: [&str; N],
    numbers: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    out.write_all(headed("    ", headings, numbers, rows).as_bytes())
}

#[cfg(test)]
mod tests {
    /// `format!` panics on a width past 65,535.
    #[test]
    fn a_very_long_name_widens_only_its_own_row() {
        let long = "n".repeat(70_000);
        let rows = [["7", &long, "a"], ["12", "short", "b"]].map(|row| row.map(String::from));
        assert_eq!(
            super::columns(&rows, ..1),
            format!(" 7  {long}  a\n12  short  b\n")
        );
    }
}
