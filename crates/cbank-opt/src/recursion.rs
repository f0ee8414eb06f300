//! Finds the code that runs in a launch with recursion, where no read may move.
//!
//! Lanes that recurse to different depths can return one group at a time, yet ptxas 13.0 takes the warp for whole
//! and keeps later values in uniform registers, which the groups share. The result is then right only if the groups
//! happen not to interleave, and moving a read changes the timing that decides that.
//!
//! Behind and after a call through a pointer or into another unit, ptxas makes no such assumption.

use cbank_ptx::Symbol;

use crate::program::{FunctionId, Program};

/// The functions that lead to a cycle of direct calls, and all that they call.
pub(crate) struct BesideRecursion(Vec<bool>);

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
