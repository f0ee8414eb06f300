//! Says what one place in a constant bank holds.

use super::operand::Address;
use crate::bytes::{slice_at, u32_at, u64_at};
use crate::cubin::{Contents, LITERAL_BANK, PARAM_BANK, USER_BANK};
use crate::{Kernel, Layout, Tracing, demangle, driver_area};

const UNKNOWN: &str = "unknown";

/// The function that an instruction is in.
pub(super) struct Scope<'a> {
    pub layout: &'a Layout,
    pub contents: &'a Contents<'a>,
    /// An index into the cubin's functions.
    pub function: usize,
    /// Absent in a device function.
    pub kernel: Option<&'a Kernel>,
}

impl Scope<'_> {
    pub fn describe(&self, bank: Option<u8>, address: &Address, bytes: u64) -> String {
        let (bank, offset) = match address.symbol.map(|name| self.contents.locate(name)) {
            Some(Some((bank, start))) => {
                (Some(bank), address.offset.saturating_add_unsigned(start))
            }
            // Another object defines it.
            Some(None) => {
                let name = demangle(address.symbol.unwrap_or_default());
                return displaced(&name, address.offset, address.register);
            }
            None => (bank, address.offset),
        };
        let described = match (bank, address.register) {
            (Some(USER_BANK), Some(register)) if address.symbol.is_none() => {
                Some(self.indexed_table(offset, register))
            }
            (Some(USER_BANK), register) => self.symbols(offset, register, bytes),
            (Some(PARAM_BANK), register) => self.launch_value(offset, register, bytes),
            (Some(LITERAL_BANK), Some(_)) => {
                Some("the compiler's table, such as a switch's".into())
            }
            (Some(bank), None) => self.compiler_constant(bank, offset, bytes),
            _ => None,
        };
        described.unwrap_or_else(|| UNKNOWN.into())
    }

    fn launch_value(&self, offset: i64, register: Option<&str>, bytes: u64) -> Option<String> {
        let start = u64::try_from(offset).ok()?;
        let Some(kernel) = self.kernel.filter(|kernel| start >= kernel.param_base) else {
            return register.is_none().then(|| self.driver_slots(start, bytes));
        };
        let start = start - kernel.param_base;
        let covered = (kernel.params.iter().enumerate())
            .filter(|(_, param)| param.offset < start + bytes && start < param.offset + param.size)
            .map(|(index, param)| {
                let within = start.saturating_sub(param.offset) as i64;
                displaced(&format!("parameter {index}"), within, register)
            });
        joined(covered)
    }

    /// A wide load can take several slots at once, such as `blockDim.x` and `blockDim.y`.
    fn driver_slots(&self, start: u64, bytes: u64) -> String {
        let names = (start..start + bytes).step_by(4).filter_map(|offset| {
            let Some((slot, within)) = driver_area::slot_at(self.layout.arch.number, offset) else {
                return Some(format!("{UNKNOWN} driver slot"));
            };
            (offset == start || within == 0 || slot.has_axes()).then(|| slot.describe(within))
        });
        let mut names: Vec<_> = names.collect();
        names.dedup();
        names.join(" and ")
    }

    fn symbols(&self, offset: i64, register: Option<&str>, bytes: u64) -> Option<String> {
        let start = u64::try_from(offset).ok()?;
        joined(self.layout.symbols_within(start, bytes).map(|index| {
            let symbol = &self.layout.symbols[index];
            let within = start.saturating_sub(symbol.offset) as i64;
            displaced(&demangle(&symbol.name), within, register)
        }))
    }

    /// The register may hold a table's own offset as well as the index, so the printed offset
    /// identifies a table only if the function can read no other.
    fn indexed_table(&self, offset: i64, register: &str) -> String {
        let Layout {
            symbols,
            externs,
            is_relocatable,
            ..
        } = self.layout;
        let traced = self
            .kernel
            .filter(|kernel| kernel.tracing != Tracing::Incomplete);
        let only = match traced.map(|kernel| &kernel.reads[..]) {
            _ if !externs.is_empty() => None,
            Some(&[only]) => symbols.get(only),
            _ => symbols.first().filter(|_| symbols.len() == 1),
        };
        // Before linking, and wherever the offset is zero, the register has the whole address.
        let is_hint = !is_relocatable && offset != 0;
        match (only, self.symbols(offset, Some(register), 1)) {
            (Some(symbol), _) if *is_relocatable => demangle(&symbol.name).into_owned(),
            (Some(symbol), _) => {
                let within = offset.saturating_sub_unsigned(symbol.offset);
                displaced(&demangle(&symbol.name), within, Some(register))
            }
            (None, Some(likely)) if is_hint => {
                format!("{likely}, unless {register} reaches into another table")
            }
            _ => format!("the __constant__ table that {register} points into"),
        }
    }

    fn compiler_constant(&self, bank: u8, offset: i64, bytes: u64) -> Option<String> {
        let offset = u64::try_from(offset).ok()?;
        let section = self.contents.section(bank, self.function)?;
        if let Some(name) = self.contents.address_at(section, offset & !7) {
            let half = if offset % 8 == 0 { "" } else { ", high half" };
            return Some(format!("address of {}{half}", demangle(name)));
        }
        let data = slice_at(self.contents.data(section), offset, bytes)?;
        // Small integers are subnormal as floating point, and are far more likely to be meant.
        let single = |bits: u32| match f32::from_bits(bits) {
            value if value.is_normal() => format!("literal {bits:#x} ({value:?} as a float)"),
            _ => format!("literal {bits:#x}"),
        };
        let double = |bits: u64| match f64::from_bits(bits) {
            value if value.is_normal() => format!("literal {bits:#x} ({value:?} as a double)"),
            _ => format!("literal {bits:#x}"),
        };
        match data.len() {
            4 => u32_at(data, 0).map(single),
            8 | 16 => joined(
                [0, 8]
                    .into_iter()
                    .filter_map(|at| u64_at(data, at))
                    .map(double),
            ),
            _ => Some(format!("literal bytes {data:02x?}")),
        }
    }
}

/// `name + 0x10 + R2`, with the parts that are zero or absent left out.
fn displaced(name: &str, offset: i64, register: Option<&str>) -> String {
    let offset = match offset {
        0 => String::new(),
        1.. => format!(" + {offset:#x}"),
        _ => format!(" - {:#x}", offset.unsigned_abs()),
    };
    let register = register.map(|register| format!(" + {register}"));
    format!("{name}{offset}{}", register.unwrap_or_default())
}

fn joined(parts: impl Iterator<Item = String>) -> Option<String> {
    parts.reduce(|all, next| format!("{all} and {next}"))
}
