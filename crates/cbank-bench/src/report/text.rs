//! A report for the terminal.

use std::fmt;

use cbank_text::table::columns;

use super::Report;

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}", self.title)?;
        for line in &self.summary {
            writeln!(out, "{line}")?;
        }
        for table in &self.tables {
            writeln!(out, "\n{}\n{}", table.title, table.caption)?;
            for line in columns(&table.cells(), 1..).lines() {
                writeln!(out, "    {line}")?;
            }
        }
        Ok(())
    }
}
