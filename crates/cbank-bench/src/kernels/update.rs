//! The cost of new constants for each launch, with a kernel that does next to nothing.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Program, Source, WORD_BYTES, module};

/// How each launch gets its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Delivery {
    Unchanged,
    Copied,
    Parameter,
}

impl Delivery {
    pub const ALL: [Self; 3] = [Self::Unchanged, Self::Copied, Self::Parameter];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unchanged => "launch alone",
            Self::Copied => "copy to symbol",
            Self::Parameter => "parameter",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Update {
    pub delivery: Delivery,
    pub bytes: u32,
}

impl Update {
    /// The table's first and last word are read, so that the kernel's time does not grow with it.
    pub fn program(self) -> Result<Program> {
        let (source, space) = match self.delivery {
            Delivery::Parameter => (Source::Parameter, "param"),
            _ => (Source::Constant, "const"),
        };
        let last = self.bytes - WORD_BYTES;
        let body = format!(
            "ld.{space}.u32 %t0, [%table];
            ld.{space}.u32 %t1, [%table+{last}];
            mul.lo.u32 %t0, %t0, %t1;
            red.global.add.u32 [%output], %t0;"
        );
        Ok(Program {
            ptx: module(source, self.bytes, &body)?,
            source,
            table: self.table(0),
            input: vec![0],
            threads: 1,
            scalars: [0, 0],
        })
    }

    /// What a launch has to see.
    pub fn table(self, launch: u32) -> Vec<u32> {
        let version = match self.delivery {
            Delivery::Unchanged => 0,
            _ => launch,
        };
        (version + 1..=version + self.bytes / WORD_BYTES).collect()
    }

    /// The output after a launch with each table.
    pub fn expected(tables: &[Vec<u32>]) -> u32 {
        let products = tables.iter().map(|table| table[0] * table[table.len() - 1]);
        products.fold(0, u32::wrapping_add)
    }
}
