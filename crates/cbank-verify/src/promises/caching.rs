//! Finds moved loads that go past L1, as ptxas's `-dlcm=cg` and `-flcm=cg` make a plain load do.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use cbank_binary::{Cubin, Instruction};
use cbank_ptx::{Code, Module, Space, Span};

/// `LD` and `LDG`.
const LOADS: [u16; 2] = [0x980, 0x981];

/// Each function with such a load, and the first one's text. The cubin needs its lines.
pub(super) fn uncached_moves(
    original: &str,
    rewritten: &str,
    cubin: &Cubin,
) -> Result<BTreeMap<String, String>> {
    let own = HashSet::<_>::from_iter(data_loads(original)?.into_iter().map(|(_, text)| text));
    let loads = data_loads(rewritten)?;
    let mut moved = BTreeMap::from_iter(loads.iter().copied());
    // Staging reads each word once in a block, and only a spill's stray reads are gathered by the byte.
    let is_rare = |text: &str| text.contains("%cbank_word") || text.contains("%cbank_start");
    // The machine code does not tell the loads of one line apart.
    for (line, _) in loads
        .iter()
        .filter(|(_, text)| own.contains(text) || is_rare(text))
    {
        moved.remove(line);
    }
    let mut uncached = BTreeMap::new();
    for instruction in cubin.instructions()? {
        if bypasses_l1(&instruction, cubin.arch())
            && let Some(text) = instruction.ptx_line.and_then(|line| moved.get(&line))
        {
            let function = cubin.functions()[instruction.function].name.clone();
            uncached
                .entry(function)
                .or_insert_with(|| text.replace('\t', ""));
        }
    }
    Ok(uncached)
}

/// The line and the text of each generic or global load. Its guard is left off, since an original load
/// that stays for stray reads gets a new one.
fn data_loads(ptx: &str) -> Result<Vec<(u32, &str)>> {
    let module = Module::parse(ptx)?;
    let mut loads = Vec::new();
    for function in module.functions.iter().filter(|it| it.body.is_some()) {
        for it in Code::new(&module, function)?.instructions {
            if it.opcode.name() == "ld" && matches!(it.opcode.space(), None | Some(Space::Global)) {
                let (start, end) = (it.opcode_span.start, it.span.end);
                loads.push((it.line, Span { start, end }.of(ptx)));
            }
        }
    }
    Ok(loads)
}

/// Whether nvdisasm would print it as a load with `.STRONG.GPU`.
fn bypasses_l1(instruction: &Instruction, arch: u32) -> bool {
    let strong_gpu = if arch < 80 { 10 } else { 7 };
    LOADS.contains(&instruction.opcode) && (instruction.word >> 77) & 15 == strong_gpu
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Toolchain;
    use crate::ptxas::Ptxas;

    fn kernel(load: &str) -> String {
        format!(
            ".version 8.0\n.target sm_75\n.address_size 64
            .entry k(.param .u64 p) {{ .reg .b64 %rd<1>; .reg .b32 %r<2>;
            ld.param.u64 %rd0, [p];
            ld.u32 %r0, [%rd0+64];
            {load} %r1, [%rd0+128];
            st.v2.u32 [%rd0], {{%r0, %r1}}; }}"
        )
    }

    #[test]
    fn only_a_new_load_that_the_flag_reaches_is_found() {
        for arch in [75, 80, 90, 120] {
            let toolchain = Toolchain::new(cbank_testkit::tool("nvcc"), arch);
            for (flag, load, is_uncached) in [
                ("-dlcm=ca", "ld.u32", false),
                ("-dlcm=cg", "ld.u32", true),
                ("-dlcm=cg", "ld.global.u32", true),
                ("-dlcm=cg", "ld.ca.u32", false),
                ("-flcm=cg", "ld.ca.u32", true),
                ("-flcm=cg", "ld.global.nc.u32", false),
                ("-flcm=cg", "ld.L1::evict_normal.u32", false),
            ] {
                let (original, rewritten) = (kernel("ld.const.u32"), kernel(load));
                let cubin = Ptxas::new(&toolchain, vec![flag])
                    .cubin_with_lines(&rewritten)
                    .unwrap();
                let found = uncached_moves(&original, &rewritten, &Cubin::parse(&cubin).unwrap());
                assert_eq!(
                    !found.unwrap().is_empty(),
                    is_uncached,
                    "sm_{arch} {flag} {load}"
                );
            }
        }
    }
}
