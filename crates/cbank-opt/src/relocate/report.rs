//! Writes a selection into the plan.

use crate::access::kernel::Access;
use crate::options::place::Place;
use crate::plan::Plan;
use crate::plan::note::{Note, Remark};
use crate::select::{Selection, Selector};

pub(super) fn record(selector: &Selector, selection: &Selection, plan: &mut Plan) {
    let program = selector.program;
    for kernel in selector.kernels {
        plan.reads.extend(kernel.reads.iter().map(|read| {
            let outcome = selection.decisions[&read.site()];
            let mut planned = read.describe(program, kernel, selector.profile, outcome);
            planned.cycles = selector.cycles(read, read.home());
            planned.cycles_after = selector.cycles(read, planned.placement);
            planned.sweep = selector.sweeps.loads.get(&read.site()).copied();
            planned
        }));
    }
    for (&kernel, moves) in &selection.moves {
        if let Some(staging) = &moves.staging {
            let name = program.function(kernel).name.to_owned();
            plan.shared_bytes.insert(name, staging.shared_bytes);
        }
    }
}

/// Notes each kernel that follows the default and would gain much from `fast`.
pub(super) fn recommend_fast(selector: &Selector, selection: &Selection, plan: &mut Plan) {
    let is_default = |read: &Access| read.place == Place::Safe && !read.is_tuned;
    for kernel in selector
        .kernels
        .iter()
        .filter(|it| it.reads.iter().all(is_default))
    {
        let Some(staging) = selector.staging(kernel, selection, |_| Place::Fast) else {
            continue;
        };
        let safe = selector.kernel_cycles(kernel, |read| selection.placement(read));
        let factor = safe / (safe - staging.saving);
        if factor >= selector.profile.caution.fast_hint {
            let kernel = selector.program.function(kernel.id).name.to_owned();
            plan.notes
                .push(Note(Remark::FastWouldGain { kernel, factor }));
        }
    }
}
