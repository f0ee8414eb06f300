//! Follows every address in the bank's space. A table can be spilled only if all its uses are found:
//! ptxas would not notice one that was missed.

use std::collections::{BTreeMap, BTreeSet};

use cbank_analysis::proof::{BesideRecursion, Origin, Origins, Root, Use, View, converts_to_bank};
use cbank_analysis::{Program, Site};
use cbank_ptx::{Instruction, Operand, Space, Term, Value};

/// A use that keeps a table in the bank.
#[derive(Clone, Copy)]
pub(crate) struct Anchor {
    pub line: u32,
    /// A phrase about the table.
    pub why: &'static str,
}

/// How the addresses in the bank's space are used, throughout a module.
#[derive(Default)]
pub(crate) struct AddressUses {
    /// Each instruction that makes, reads through or converts such an address, with its roots.
    pub sites: Vec<(Site, Vec<Root>)>,
    /// Roots with a use that cannot be rewritten.
    anchored: BTreeMap<Root, Anchor>,
    /// Roots that can meet at one instruction, and so must be addressed in the same way.
    partners: BTreeMap<Root, BTreeSet<Root>>,
    /// Tables whose generic address is taken, which may come back through `cvta.to.const`.
    escapes_as_generic: BTreeSet<Root>,
    /// The first line that takes such an address.
    pub first_generic: Option<u32>,
}

impl AddressUses {
    /// `program` must be [`Program::whole`].
    pub fn find(program: &Program) -> Self {
        let mut uses = Self::default();
        for (function, body) in program.bodies() {
            let mut origins = Origins::new(View::of_banks(program, function));
            for id in 0..body.code.instructions.len() {
                if body.flow.block_of(id).is_some() {
                    uses.follow(program, &mut origins, (function, id));
                } else {
                    uses.note_dead_code(program, (function, id));
                }
            }
        }
        let beside_recursion = BesideRecursion::find(program);
        for (site, roots) in uses
            .sites
            .iter()
            .filter(|((id, _), _)| beside_recursion.contains(*id))
        {
            let line = program.instruction(*site).line;
            let why = "a kernel that recurses uses it here, where a move can change results";
            for &root in roots {
                uses.anchored.entry(root).or_insert(Anchor { line, why });
            }
        }
        // Names that share one declaration share its space.
        for pair in program.module.variables.windows(2) {
            for variable in pair
                .iter()
                .filter(|_| pair[0].space_span == pair[1].space_span)
            {
                uses.anchor(
                    table_named(program, variable.name).as_slice(),
                    variable.line,
                );
            }
        }
        let locals = program.bodies().flat_map(|(_, body)| &body.code.locals);
        for variable in program.module.variables.iter().chain(locals) {
            for mention in &variable.mentions {
                match table_named(program, mention.name) {
                    Some(root) if mention.generic => _ = uses.escapes_as_generic.insert(root),
                    Some(root) => uses.anchor(&[root], variable.line),
                    None => {}
                }
            }
        }
        uses
    }

    /// The roots whose addresses change if these tables leave the bank.
    pub fn addressed_with(&self, roots: impl Iterator<Item = Root>) -> BTreeSet<Root> {
        let mut pending: Vec<Root> = roots.collect();
        if pending
            .iter()
            .any(|root| self.escapes_as_generic.contains(root))
        {
            pending.push(Root::Converted);
        }
        self.with_partners(pending)
    }

    /// These roots, and all that can meet them.
    pub fn with_partners(&self, mut pending: Vec<Root>) -> BTreeSet<Root> {
        let mut found = BTreeSet::new();
        while let Some(root) = pending.pop() {
            if found.insert(root) {
                pending.extend(self.partners.get(&root).into_iter().flatten());
            }
        }
        found
    }

    /// What keeps a table in the bank, if anything does.
    pub fn anchor_of(&self, root: Root) -> Option<Anchor> {
        let roots = self.addressed_with(std::iter::once(root));
        roots
            .iter()
            .find_map(|root| self.anchored.get(root).copied())
    }

    fn anchor(&mut self, roots: &[Root], line: u32) {
        let why = "its address is used here in a way that cbank cannot follow";
        for &root in roots {
            self.anchored.entry(root).or_insert(Anchor { line, why });
        }
    }

    fn join(&mut self, roots: &[Root]) {
        for pair in roots.windows(2) {
            self.partners.entry(pair[0]).or_default().insert(pair[1]);
            self.partners.entry(pair[1]).or_default().insert(pair[0]);
        }
    }

    /// Code that never runs still has to assemble, so its mentions of a table follow the table.
    fn note_dead_code(&mut self, program: &Program, site: Site) {
        let named: Vec<Root> = named_tables(program, site).collect();
        if !named.is_empty() {
            self.sites.push((site, named));
        }
    }

    fn follow(&mut self, program: &Program, origins: &mut Origins, site: Site) {
        let instruction = program.instruction(site);
        let (opcode, code) = (instruction.opcode, &program.body(site.0).code);
        let is_wide =
            |operand: &Operand| operand.registers().all(|it| code.register_bytes(it) == 8);
        let mut roots: Vec<Root> = named_tables(program, site).collect();
        let names_table = !roots.is_empty();
        let mut is_exact = true;
        for register in instruction.sources().iter().flat_map(Operand::registers) {
            let origin = origins.before(site.1, register);
            let is_arithmetic = !matches!(opcode.name(), "ld" | "cvta");
            is_exact &= match origin {
                Origin::Negated(_) => is_arithmetic,
                _ => !matches!(origin, Origin::Mixed(_)),
            };
            roots.extend(origin.roots());
        }
        let in_bank_space = opcode.space() == Some(Space::Const);
        if opcode.name() == "isspacep" && in_bank_space {
            // Its answer would change for any generic pointer into a table that left.
            self.anchor(&[Root::Converted], instruction.line);
        }
        if converts_to_bank(instruction) {
            self.anchor(&roots, instruction.line);
            roots = vec![Root::Converted];
        }
        if roots.is_empty() {
            return;
        }
        let result = instruction.operands.first().and_then(Operand::register);
        let result = result.map(|register| origins.of(Value::Assigned(site.1, register)));
        let (is_understood, is_rewritten) = match (opcode.name(), &instruction.operands[..]) {
            ("ld", [_, Operand::Address(..)]) if in_bank_space => (true, true),
            // A generic load by name finds the table in whichever space it is.
            ("ld", [_, Operand::Address(Term::Symbol(_), _)]) => (opcode.space().is_none(), false),
            ("cvta", [result, _]) if in_bank_space => {
                if !converts_to_bank(instruction) {
                    self.escapes_as_generic.extend(&roots);
                    self.first_generic.get_or_insert(instruction.line);
                }
                (is_wide(result), true)
            }
            ("mov", [result, _]) if names_table => {
                (result.register().is_some() && is_wide(result), true)
            }
            ("setp", _) => (
                !names_table && compares_like_with_like(origins, site, instruction),
                false,
            ),
            ("mov" | "add" | "sub" | "neg" | "not" | "mad" | "selp", [written, ..]) => {
                let is_followed = result.is_some_and(|it| !matches!(it, Origin::Mixed(_)));
                (!names_table && is_followed && is_wide(written), false)
            }
            _ => (false, false),
        };
        let view = View::of_banks(program, site.0);
        let escapes = |source: &Operand| {
            let is_followed = !matches!(
                Use::of(view, site.1, source),
                Use::Store | Use::Pass { .. } | Use::Escape
            );
            !is_followed && origins.of_operand(site.1, source) != Origin::Number
        };
        let escapes = instruction.sources().iter().any(escapes);
        if escapes || !is_understood || !is_exact {
            self.anchor(&roots, instruction.line);
        }
        self.join(&roots);
        if is_rewritten {
            self.sites.push((site, roots));
        }
    }
}

fn table_named(program: &Program, name: &str) -> Option<Root> {
    // A name at module scope means the same in every function.
    program
        .table(0, program.module.lookup(name)?)
        .map(Root::Object)
}

fn named_tables(program: &Program, site: Site) -> impl Iterator<Item = Root> {
    let terms = program
        .instruction(site)
        .operands
        .iter()
        .flat_map(Operand::terms);
    terms.filter_map(move |term| match term {
        Term::Symbol(symbol) => program.table(site.0, symbol).map(Root::Object),
        _ => None,
    })
}

/// A comparison of two addresses survives a move, and one of an address with a number does not.
fn compares_like_with_like(origins: &mut Origins, site: Site, instruction: &Instruction) -> bool {
    instruction.sources().iter().take(2).all(|operand| {
        let origin = operand
            .register()
            .map(|register| origins.before(site.1, register));
        matches!(origin, Some(Origin::Pointer(_)))
    })
}
