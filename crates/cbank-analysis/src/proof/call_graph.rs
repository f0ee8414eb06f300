//! Who calls whom.

use cbank_ptx::{Linkage, Symbol, Term};
use rustc_hash::FxHashSet;

use crate::load::names_in;
use crate::program::{FunctionId, Program};

/// The functions that can run when one is called, itself included.
pub struct Reach {
    pub functions: Vec<FunctionId>,
    /// Whether it can reach code that this module does not determine: an indirect call, or an extern or weak
    /// function.
    pub is_open: bool,
}

impl Program<'_, '_> {
    pub fn reach(&self, root: FunctionId) -> Reach {
        let mut functions = vec![root];
        let mut seen = FxHashSet::from_iter([root]);
        let (mut next, mut is_open) = (0, false);
        while let Some(&caller) = functions.get(next) {
            next += 1;
            for &(_, callee) in self.find_body(caller).map_or(&[][..], |body| &body.calls) {
                let known = callee.filter(|&id| self.find_body(id).is_some());
                is_open |= known.is_none_or(|id| self.function(id).linkage == Linkage::Weak);
                functions.extend(known.filter(|&id| seen.insert(id)));
            }
        }
        Reach { functions, is_open }
    }

    /// The functions whose code can end up in this one's: those it calls, and any at all through a pointer
    /// or a name with no body, which may be an alias.
    pub fn possible_callees(&self, root: FunctionId) -> Vec<FunctionId> {
        let mut functions = self.reach(root).functions;
        let mut calls = functions
            .iter()
            .filter_map(|&id| self.find_body(id))
            .flat_map(|it| &it.calls);
        if calls.any(|(_, callee)| callee.is_none_or(|id| self.function(id).body.is_none())) {
            functions.extend(
                self.bodies()
                    .map(|(id, _)| id)
                    .filter(|&id| !self.function(id).is_kernel),
            );
            functions.sort_unstable();
            functions.dedup();
        }
        functions
    }

    /// A barrier across the grid finds its workspace in the `%envreg` registers, and needs every block resident.
    pub fn may_wait_for_its_grid(&self, kernel: FunctionId) -> bool {
        let functions = self.possible_callees(kernel).into_iter();
        let mut bodies = functions.filter_map(|it| self.function(it).body);
        bodies.any(|it| it.of(self.module.source).contains("%envreg"))
    }

    /// The functions that can run without a call by their own name from a kernel of this module: those
    /// that are exported, aliased or named by anything but a call, and all that they call.
    pub fn open_to_unknown_callers(&self) -> FxHashSet<FunctionId> {
        let module = self.module;
        let in_data = module.variables.iter().flat_map(|it| &it.mentions);
        let aliased = module.functions.iter().filter_map(|it| it.alias_of);
        // A function that takes an address need not be resolved.
        let code = module
            .functions
            .iter()
            .flat_map(|it| it.skim(module.source));
        let in_code = (code.filter(|it| it.0.name() != "call")).flat_map(|it| names_in(it.1));
        let names = in_data.map(|it| it.name).chain(aliased).chain(in_code);
        let named = names.filter_map(|name| match module.lookup(name)? {
            Symbol::Function(id) => Some(id as FunctionId),
            _ => None,
        });
        let exported = (0..module.functions.len())
            .filter(|&id| self.function(id).linkage != Linkage::Internal);
        let mut pending = Vec::from_iter(named.chain(exported));
        let mut found = FxHashSet::default();
        while let Some(id) = pending.pop() {
            if !self.function(id).is_kernel && found.insert(id) {
                let calls = self.find_body(id).into_iter().flat_map(|it| &it.calls);
                pending.extend(calls.filter_map(|it| it.1));
            }
        }
        found
    }

    /// The functions whose address is taken, which anything may call with any arguments.
    pub fn address_taken(&self) -> FxHashSet<FunctionId> {
        let mentions = self.module.variables.iter().flat_map(|it| &it.mentions);
        let in_data = mentions.filter_map(|mention| self.module.lookup(mention.name));
        let in_code = self.bodies().flat_map(|(_, body)| &body.code.instructions);
        let in_code = in_code.filter(|it| it.opcode.name() == "mov" || !it.is_known());
        let terms = in_code
            .flat_map(|it| it.sources())
            .flat_map(|it| it.terms());
        let in_code = terms.filter_map(|term| match term {
            Term::Symbol(symbol) => Some(symbol),
            _ => None,
        });
        let function = |symbol| match symbol {
            Symbol::Function(id) => Some(id as usize),
            _ => None,
        };
        in_data.chain(in_code).filter_map(function).collect()
    }
}

/// The functions that lead to a cycle of direct calls, and all that they call. No read may move in them.
///
/// Lanes that recurse to different depths can return one group at a time, yet ptxas 13.0 assumes a converged warp
/// and keeps later values in uniform registers, which the groups share. The result is then right only if the groups
/// happen not to interleave, and moving a read changes the timing that decides that.
///
/// ptxas makes no such assumption inside or after a call through a pointer or into another unit.
pub struct BesideRecursion(Vec<bool>);

impl BesideRecursion {
    pub fn find(program: &Program) -> Self {
        let count = program.module.functions.len();
        let callees = |id: FunctionId| {
            let calls = program.find_body(id).into_iter().flat_map(|it| &it.calls);
            let aliased = match program
                .function(id)
                .alias_of
                .and_then(|it| program.module.lookup(it))
            {
                Some(Symbol::Function(id)) => Some(id as FunctionId),
                _ => None,
            };
            calls.filter_map(|&(_, callee)| callee).chain(aliased)
        };
        let mut callers = vec![Vec::new(); count];
        for caller in 0..count {
            callees(caller).for_each(|callee| callers[callee].push(caller));
        }

        // Strike off each function whose callees are all struck off. Only a cycle can stop that.
        let mut calls_left: Vec<usize> = (0..count).map(|id| callees(id).count()).collect();
        let mut struck: Vec<FunctionId> = (0..count).filter(|&id| calls_left[id] == 0).collect();
        while let Some(callee) = struck.pop() {
            for &caller in &callers[callee] {
                calls_left[caller] -= 1;
                struck.extend((calls_left[caller] == 0).then_some(caller));
            }
        }

        let mut found = vec![false; count];
        let mut pending: Vec<FunctionId> = (0..count).filter(|&id| calls_left[id] > 0).collect();
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut found[id], true) {
                pending.extend(callees(id));
            }
        }
        Self(found)
    }

    pub fn contains(&self, function: FunctionId) -> bool {
        self.0[function]
    }
}
