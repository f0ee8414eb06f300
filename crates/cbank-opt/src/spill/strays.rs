//! Finds the reads that a spill could change because they may stray outside their table.
//!
//! A spill takes a table out of the bank and moves those behind it. Where nvcc can build the module,
//! such a read has to find what nvcc's bank holds at its address. Elsewhere there is no bank to match,
//! so only a spilled table's reads are guarded: their addresses wrap, and a stray one gives 0.

use cbank_analysis::proof::{BesideRecursion, Origin, Root, converts_to_bank};
use cbank_analysis::{Object, Program, Site};
use cbank_binary::BankLayout;
use cbank_model::BANK_BYTES;
use cbank_ptx::{Space, Value};
use rustc_hash::FxHashMap;

use crate::access::kernel::{Access, Kernel};
use crate::spill::choose::{Spill, constants};

/// Bytes that are neighbours both in nvcc's bank and after the spill.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stretch {
    pub first: Object,
    /// In nvcc's bank.
    pub start: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub(crate) struct Strays<'r> {
    /// In the order of their sites.
    pub reads: Vec<&'r Access>,
    /// All of nvcc's bank, if there is one to match.
    pub bank: Vec<Stretch>,
    /// The line of a read that may stray, and that no guard can give nvcc's neighbour.
    pub unmatched: Option<u32>,
    starts: FxHashMap<Object, u64>,
}

impl<'r> Strays<'r> {
    /// Fails with the line of a read that cannot be given what nvcc's bank holds.
    pub fn find(
        program: &Program,
        kernels: &'r [Kernel],
        spill: &Spill,
        has_nvcc_bank: bool,
    ) -> Result<Self, u32> {
        let mut reads: Vec<&Access> = kernels.iter().flat_map(|kernel| &kernel.reads).collect();
        reads.sort_by_key(|read| read.site());
        reads.dedup_by_key(|read| read.site());
        let is_doubtful =
            |read: &Access| read.extent.needs_guard() || read.extent.piece < read.load.width;
        reads.retain(|read| read.load.space == Space::Const && is_doubtful(read));
        let has_left = |read: &Access| read.origin.roots().iter().any(|it| spill.leaves_bank(*it));
        // This is no more than a read through the caller's generic pointer.
        let is_callers_own = |read: &Access| {
            let body = program.body(read.function);
            let base = read
                .load
                .register()
                .map(|it| body.flow.value_before(read.load.instruction, it));
            let is_converted = matches!(base, Some(Value::Assigned(at, _)) if converts_to_bank(&body.code.instructions[at]));
            is_converted && read.load.offset == 0 && read.load.width <= 8
        };
        reads.retain(|read| !is_callers_own(read));
        // A table that stays may move to a place that is aligned only as it declares.
        let may_misalign =
            |read: &Access| !read.extent.is_aligned || read.extent.piece < read.load.width;
        let line = |read: &&Access| program.instruction(read.site()).line;
        if !has_nvcc_bank {
            let unmatched = reads.first().map(line);
            reads.retain(|read| matches!(read.origin, Origin::Pointer(_)) && has_left(read));
            // Any places will do that keep the tables apart.
            let (mut starts, mut end) = (FxHashMap::default(), 0u64);
            for table in reads
                .iter()
                .flat_map(|it| it.origin.roots())
                .filter_map(|it| it.object())
            {
                starts.entry(table).or_insert_with(|| {
                    let bytes = program
                        .declaration(table)
                        .size
                        .unwrap_or(BANK_BYTES)
                        .min(1 << 31);
                    let start = end;
                    end = (start + bytes.next_multiple_of(16) + BANK_BYTES) % (1 << 31);
                    start
                });
            }
            let bank = Vec::new();
            return Ok(Self {
                reads,
                bank,
                unmatched,
                starts,
            });
        }
        reads.retain(|read| !read.extent.is_inside || has_left(read) || may_misalign(read));

        let beside_recursion = BesideRecursion::find(program);
        let declares_in_bodies = program
            .module
            .functions
            .iter()
            .any(|it| !it.constants.is_empty());
        let is_hopeless = |read: &&&Access| {
            declares_in_bodies
                || beside_recursion.contains(read.function)
                || !matches!(read.origin, Origin::Pointer(_))
                || read.origin.roots().contains(&Root::Converted)
        };
        if let Some(line) = reads.iter().find(is_hopeless).map(line) {
            return Err(line);
        }
        let mut strays = Self {
            reads,
            ..Self::default()
        };
        strays.lay_out(program, spill);
        Ok(strays)
    }

    fn lay_out(&mut self, program: &Program, spill: &Spill) {
        let module = program.module;
        let before = BankLayout::of(module, |_| true);
        let after = BankLayout::of(module, |it| {
            !spill.moved.contains(&Root::Object(Object::Variable(it)))
        });
        let mut tables: Vec<_> = constants(module)
            .filter_map(|(root, variable)| match root {
                Root::Object(table @ Object::Variable(index)) => Some((
                    before.offset(index)?,
                    table,
                    variable.size?,
                    after.offset(index),
                )),
                _ => None,
            })
            .collect();
        tables.sort_unstable();
        let mut last_shift = None;
        for (start, first, bytes, now) in tables {
            self.starts.insert(first, start);
            let shift = now.map(|now| start.wrapping_sub(now));
            match self.bank.last_mut() {
                Some(last) if shift.is_some() && shift == last_shift => {
                    last.bytes = start + bytes - last.start
                }
                _ => self.bank.push(Stretch {
                    first,
                    start,
                    bytes,
                }),
            }
            last_shift = shift;
        }
    }

    pub fn contains(&self, site: Site) -> bool {
        self.reads
            .binary_search_by_key(&site, |it| it.site())
            .is_ok()
    }

    /// A table by itself.
    pub fn stretch_of(&self, program: &Program, table: Object) -> Stretch {
        Stretch {
            first: table,
            start: self.starts.get(&table).copied().unwrap_or(0),
            bytes: program.declaration(table).size.unwrap_or(BANK_BYTES),
        }
    }
}
