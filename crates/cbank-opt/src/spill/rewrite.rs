//! Spill: a table is declared `.global`, and whatever held its address holds a global one. Where one
//! instruction can see both a moved table and one that stays, both get generic addresses instead.
//!
//! The symbol keeps its name, so the host's uploads still reach it. No edit adds or removes a line,
//! so the rest of the optimizer can report lines of the input.

use std::collections::BTreeMap;

use cbank_analysis::proof::Root;
use cbank_analysis::{FunctionId, Object, Program, Site};
use cbank_ptx::{Edits, Operand, Space, Spliced, Symbol, Term};

use crate::access::kernel::Access;
use crate::emit::constraints::Constraints;
use crate::emit::lines::{cached, load_opcode};
use crate::spill::choose::Spill;
use crate::spill::gather::guard_strays;
use crate::spill::strays::Strays;
use crate::spill::uses::AddressUses;
use crate::validate::validator::{BlockSplits, Rewrite};
use crate::validate::violation::Allowance;

pub(crate) struct SpillRewrite<'r, 'a> {
    program: &'r Program<'r, 'a>,
    spill: &'r Spill,
    strays: &'r Strays<'r>,
    /// The new opcode of each instruction that needs no more than that.
    opcodes: BTreeMap<Site, String>,
}

impl<'r, 'a> SpillRewrite<'r, 'a> {
    pub fn new(
        program: &'r Program<'r, 'a>,
        uses: &AddressUses,
        spill: &'r Spill,
        strays: &'r Strays<'r>,
    ) -> Self {
        let mut opcodes = BTreeMap::new();
        for (site, roots) in uses.sites.iter().filter(|it| !strays.contains(it.0)) {
            let instruction = program.instruction(*site);
            let mut terms = instruction.operands.iter().flat_map(Operand::terms);
            let by_name = terms.any(|term| matches!(term, Term::Symbol(_)));
            let [is_moved, is_global, is_generic] =
                [&spill.moved, &spill.global, &spill.generic].map(|set| set.contains(&roots[0]));
            let opcode = match instruction.opcode.name() {
                "ld" if is_global || (is_moved && by_name) => {
                    load_opcode(instruction, ".global.nc")
                }
                "cvta" if is_global || (is_moved && by_name) => "cvta.global.u64".to_owned(),
                _ if !is_generic => continue,
                "mov" if is_moved => "cvta.global.u64".to_owned(),
                "mov" => "cvta.const.u64".to_owned(),
                "cvta" if !by_name => "mov.u64".to_owned(),
                "ld" if !by_name => load_opcode(instruction, cached(program.module)),
                _ => continue,
            };
            opcodes.insert(*site, opcode);
        }
        Self {
            program,
            spill,
            strays,
            opcodes,
        }
    }

    /// Whether a read no longer uses the bank.
    pub fn moves(&self, read: &Access) -> bool {
        let has_left = || {
            read.origin
                .roots()
                .iter()
                .any(|&it| self.spill.leaves_bank(it))
        };
        self.opcodes.contains_key(&read.site()) || (self.strays.contains(read.site()) && has_left())
    }
}

impl Rewrite for SpillRewrite<'_, '_> {
    fn changes(&self) -> BlockSplits {
        let mut changes: BlockSplits = self
            .opcodes
            .keys()
            .map(|site| (site.0, Vec::new()))
            .collect();
        for (function, at) in self.strays.reads.iter().map(|read| read.site()) {
            changes.entry(function).or_default().push(at);
        }
        changes
    }

    /// The user asked for the spill, so no register spill outweighs it.
    fn allowance(&self, _: FunctionId, changed: &[FunctionId]) -> Option<Allowance> {
        (!changed.is_empty()).then_some(Allowance {
            spill_bytes: u64::MAX,
            ..Allowance::default()
        })
    }

    fn apply(&self, constraints: &Constraints) -> Spliced {
        let (program, module, mut edits) = (self.program, self.program.module, Edits::default());
        for variable in module
            .variables
            .iter()
            .filter(|it| it.space == Space::Const)
        {
            if let Some(Symbol::Variable(index)) = module.lookup(variable.name)
                && self
                    .spill
                    .moved
                    .contains(&Root::Object(Object::Variable(index)))
            {
                edits.replace(variable.space_span, ".global");
            }
        }
        constraints.apply(program, &mut edits);
        guard_strays(program, self.spill, self.strays, &mut edits);
        for (&site, opcode) in &self.opcodes {
            edits.replace(program.instruction(site).opcode_span, opcode);
        }
        edits.apply(module.source)
    }
}
