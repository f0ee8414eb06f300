//! Instruments PTX to count the distinct addresses that a warp presents to each indexed read.

use anyhow::Result;
use cbank_ptx::{Code, Edits, Module};

use crate::moves::reads_a_bank;

/// The array that the probes write: two words for each, [`Count::addresses`] and [`Count::lanes`].
pub(super) const COUNTERS: &str = "lane_probe_counters";

/// One instrumented read.
pub(super) struct Probe {
    pub function: String,
    /// In the PTX as it was before.
    pub line: u32,
}

/// The most that any warp showed at one execution of a read. Both are zero if it never ran.
#[derive(Clone, Copy, Debug)]
pub(super) struct Count {
    pub addresses: u32,
    pub lanes: u32,
}

impl Count {
    pub fn of_probe(number: usize, counters: &[u32]) -> Self {
        Self {
            addresses: counters[2 * number],
            lanes: counters[2 * number + 1],
        }
    }
}

/// Puts a probe before each load from a constant bank whose address is in a register.
pub(super) fn instrument(ptx: &str) -> Result<(String, Vec<Probe>)> {
    let module = Module::parse(ptx)?;
    let (mut edits, mut probes) = (Edits::default(), Vec::new());
    for function in module
        .functions
        .iter()
        .filter(|function| function.body.is_some())
    {
        let code = Code::new(&module, function)?;
        for load in code
            .instructions
            .iter()
            .filter(|instruction| reads_a_bank(instruction))
        {
            if let Some(address) = load.operands[1].registers().next() {
                let guard = load.guard.map(|guard| {
                    format!(
                        "{}{}",
                        if guard.negated { "!" } else { "" },
                        code.register_name(guard.predicate)
                    )
                });
                edits.insert(
                    load.span.start,
                    probe(probes.len(), code.register_name(address), guard),
                );
                probes.push(Probe {
                    function: function.name.to_owned(),
                    line: load.line,
                });
            }
        }
    }
    let words = 2 * probes.len().max(1);
    edits.insert(
        module.header_end,
        format!("\n.visible .global .align 4 .u32 {COUNTERS}[{words}];\n"),
    );
    Ok((edits.apply(ptx).text, probes))
}

/// Of the reading lanes that share an address, the lowest votes. The votes are the distinct addresses.
fn probe(number: usize, address: &str, guard: Option<String>) -> String {
    let find_readers = match guard {
        Some(guard) => format!("vote.sync.ballot.b32 %probe_readers, {guard}, %probe_active;"),
        None => "mov.b32 %probe_readers, %probe_active;".to_owned(),
    };
    let (addresses_at, lanes_at) = (8 * number, 8 * number + 4);
    format!(
        "{{
        .reg .b32 %probe_active, %probe_readers, %probe_peers, %probe_lane, %probe_count;
        .reg .pred %probe_lowest;
        activemask.b32 %probe_active;
        {find_readers}
        match.any.sync.b64 %probe_peers, {address}, %probe_active;
        and.b32 %probe_peers, %probe_peers, %probe_readers;
        mov.u32 %probe_lane, %lanemask_le;
        and.b32 %probe_peers, %probe_peers, %probe_lane;
        mov.u32 %probe_lane, %lanemask_eq;
        setp.eq.b32 %probe_lowest, %probe_peers, %probe_lane;
        vote.sync.ballot.b32 %probe_count, %probe_lowest, %probe_active;
        popc.b32 %probe_count, %probe_count;
        red.global.max.u32 [{COUNTERS}+{addresses_at}], %probe_count;
        popc.b32 %probe_count, %probe_readers;
        red.global.max.u32 [{COUNTERS}+{lanes_at}], %probe_count;
        }}
        "
    )
}
