//! The kernel's parameter, and where the tables of a binding are.

use std::marker::PhantomData;

use cudarc::driver::DeviceRepr;
use smallvec::SmallVec;

use crate::engine::{GRANULE, Identity, LINE_BYTES, Source};
use crate::error::{Error, Result};
use crate::table::AnyTable;

/// A kernel that keeps sweeping more cache lines of the bank than this falls off the sweep cliff.
const MOST_LINES_SWEPT_IN_BANK: usize = 4;
/// A longer table would gain little from those lines, so it leaves them to the others.
const LONGEST_TABLE_SWEPT_IN_BANK: usize = 512;

/// The argument for a kernel's `cbank::view<T, arena>` parameter.
///
/// It borrows the [`Binding`](crate::Binding) or [`Snapshot`](crate::Snapshot) that keeps its table in place.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct View<'a, T> {
    // `view.cuh` describes these.
    granule: u32,
    cached_granule: u32,
    size: u32,
    most_swept_in_bank: u32,
    table: PhantomData<&'a [T]>,
}

// SAFETY: it is four integers, laid out as the device's type is.
unsafe impl<T> DeviceRepr for View<'_, T> {}

struct Place {
    table: Identity,
    offset: usize,
    bytes_swept_in_bank: usize,
}

/// Where in the arena each table of a binding is.
pub(crate) struct Places(SmallVec<[Place; 4]>);

impl Places {
    pub fn new(tables: &[Source<'_>], offsets: &[usize]) -> Self {
        // One kernel may sweep them all in turn, so they share the lines.
        let mut lines_left = MOST_LINES_SWEPT_IN_BANK;
        let place = |(table, &offset): (&Source<'_>, &usize)| {
            let (lead, bytes) = (offset % LINE_BYTES, table.bytes.len());
            let mut swept = (lines_left * LINE_BYTES).saturating_sub(lead).min(bytes);
            if swept < LINE_BYTES.min(bytes) || bytes > LONGEST_TABLE_SWEPT_IN_BANK {
                swept = 0;
            }
            if swept > 0 {
                lines_left -= (lead + swept).div_ceil(LINE_BYTES);
            }
            Place {
                table: table.identity(),
                offset,
                bytes_swept_in_bank: swept,
            }
        };
        Self(tables.iter().zip(offsets).map(place).collect())
    }

    pub fn view<T>(&self, table: &dyn AnyTable) -> Result<View<'_, T>> {
        let table = table.source();
        let place = self.0.iter().find(|place| table.is(&place.table));
        let place = place.ok_or(Error::NotBound)?;
        let swept = (place.bytes_swept_in_bank * table.len).checked_div(table.bytes.len());
        // The table is in a bank of 64 KB, so the numbers fit.
        let granule = (place.offset / GRANULE) as u32;
        Ok(View {
            granule,
            cached_granule: granule,
            size: table.len as u32,
            most_swept_in_bank: swept.unwrap_or(0) as u32,
            table: PhantomData,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::{AsSource, Table};

    fn floats_swept_in_bank<const N: usize>(lengths: [usize; N], offsets: [usize; N]) -> [u32; N] {
        let tables = lengths.map(|len| Table::new(&vec![0f32; len]));
        let places = Places::new(&tables.each_ref().map(Table::source), &offsets);
        tables.map(|table| places.view::<f32>(&table).unwrap().most_swept_in_bank)
    }

    #[test]
    fn the_tables_of_a_binding_share_four_lines_of_the_bank() {
        assert_eq!(floats_swept_in_bank([80], [64]), [64]);
        assert_eq!(floats_swept_in_bank([80], [80]), [60]);
        assert_eq!(
            floats_swept_in_bank([0, 1000, 48, 48, 48], [0, 0, 4096, 4288, 4480]),
            [0, 0, 48, 16, 0]
        );
    }

    #[test]
    fn a_clone_is_another_table() {
        let table = Table::new(&[1u8]);
        let places = Places::new(&[table.source()], &[0]);
        assert!(matches!(
            places.view::<u8>(&table.clone()),
            Err(Error::NotBound)
        ));
    }
}
