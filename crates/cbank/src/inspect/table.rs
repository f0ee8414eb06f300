//! Tables of sizes and names.

use std::io::{self, Write};

use crate::terminal::plain;

/// A longer cell pushes its own row out, so that one long name does not widen every row.
const WIDEST_COLUMN: usize = 40;

/// Writes rows under their headings. The first `numbers` columns are aligned to the right.
pub fn write<const N: usize>(
    out: &mut impl Write,
    headings: [&str; N],
    numbers: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = rows
        .into_iter()
        .map(|row| row.map(|cell| plain(&cell).into_owned()));
    let rows: Vec<_> = [headings.map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths
            .filter(|&width| width <= WIDEST_COLUMN)
            .max()
            .unwrap_or(0)
    });
    for row in &rows {
        let cells = row
            .iter()
            .zip(widths)
            .enumerate()
            .map(|(column, (cell, width))| {
                if column < numbers {
                    format!("  {cell:>width$}")
                } else {
                    format!("  {cell:width$}")
                }
            });
        writeln!(out, "  {}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}

/// 65536 as `65,536`.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
