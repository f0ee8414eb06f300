//! Spill: a table is declared `.global`, and whatever held its address holds a global one. Where one
//! instruction can see both a moved table and one that stays, both get generic addresses instead.
//!
//! The symbol keeps its name, so the host's uploads still reach it. No edit adds or removes a line,
//! so the rest of the optimizer can report lines of the input.

use cbank_ptx::{Edits, Operand, Space, Symbol, Term};

use super::{RegisterLimits, cached, load_opcode, pins, registers, strays};
use crate::address::Root;
use crate::address_uses::AddressUses;
use crate::overflow::Spill;
use crate::program::{Program, Site, Table};
use crate::strays::Strays;
use crate::verify::Pins;

/// Returns the new text, and the instructions that changed, in order.
pub(crate) fn apply(
    program: &Program,
    uses: &AddressUses,
    (spill, strays): (&Spill, &Strays),
    (limits, pins): (&RegisterLimits, &Pins),
) -> (String, Vec<Site>) {
    let module = program.module;
    let mut edits = Edits::default();
    for variable in module
        .variables
        .iter()
        .filter(|it| it.space == Space::Const)
    {
        if let Some(Symbol::Variable(index)) = module.lookup(variable.name)
            && spill.moved.contains(&Root::Table(Table::Module(index)))
        {
            edits.replace(variable.space_span, ".global");
        }
    }

    registers::limit(module, limits, &mut edits);
    pins::pin(program, pins, &mut edits);
    strays::guard(program, spill, strays, &mut edits);
    let mut changed: Vec<Site> = strays.reads.iter().map(|read| read.site()).collect();
    for (site, roots) in uses.sites.iter().filter(|it| !strays.contains(it.0)) {
        let instruction = program.instruction(*site);
        let mut terms = instruction.operands.iter().flat_map(Operand::terms);
        let by_name = terms.any(|term| matches!(term, Term::Symbol(_)));
        let [is_moved, is_global, is_generic] =
            [&spill.moved, &spill.global, &spill.generic].map(|set| set.contains(&roots[0]));
        let opcode = match instruction.opcode.name() {
            "ld" if is_global || (is_moved && by_name) => load_opcode(instruction, ".global.nc"),
            "cvta" if is_global || (is_moved && by_name) => "cvta.global.u64".to_owned(),
            _ if !is_generic => continue,
            "mov" if is_moved => "cvta.global.u64".to_owned(),
            "mov" => "cvta.const.u64".to_owned(),
            "cvta" if !by_name => "mov.u64".to_owned(),
            "ld" if !by_name => load_opcode(instruction, cached(module)),
            _ => continue,
        };
        changed.push(*site);
        edits.replace(instruction.opcode_span, opcode);
    }
    changed.sort_unstable();
    (edits.apply(module.source).text, changed)
}
