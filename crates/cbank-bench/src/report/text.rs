//! A report for the terminal.

use std::fmt;

use super::Report;

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}", self.title)?;
        for line in &self.summary {
            writeln!(out, "{line}")?;
        }
        for table in &self.tables {
            writeln!(out, "\n{}\n{}", table.title, table.caption)?;
            let cells = table.cells();
            for row in &cells {
                for (column, cell) in row.iter().enumerate() {
                    let widths = cells.iter().map(|row| row[column].len());
                    match (column, widths.max().unwrap_or(0)) {
                        (0, width) => write!(out, "    {cell:width$}")?,
                        (_, width) => write!(out, "  {cell:>width$}")?,
                    }
                }
                writeln!(out)?;
            }
        }
        Ok(())
    }
}
