//! Recovers the parameters of a kernel that nvcc refused for their size, and so made no PTX of.
//!
//! nvcc's message has the sum of the sizes. The host's launch stub, which it writes first, has each offset.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use cbank_binary::Arch;

const MESSAGE: &str = "Formal parameter space overflowed (";
const STUB: &str = "void __device_stub_";
const WIDEST_ALIGNMENT: u64 = 16;

pub(super) struct Refused {
    /// A module with those kernels' headers, and no code.
    pub ptx: String,
    pub other_kernels: Vec<String>,
}

/// `kept` are the files that `nvcc --keep` left.
pub(super) fn read(
    log: &str,
    kept: &[PathBuf],
    arch: impl FnOnce() -> Option<Arch>,
) -> Option<Refused> {
    let refused = BTreeMap::from_iter(log.lines().filter_map(|line| {
        let (total, rest) = line
            .split_once(MESSAGE)?
            .1
            .split_once(" bytes required, max ")?;
        let limit: u64 = rest.split_once(' ')?.0.parse().ok()?;
        Some((
            rest.rsplit_once(" in function ")?.1.trim(),
            (total.parse::<u64>().ok()?, limit),
        ))
    }));
    let stubs = kept
        .iter()
        .find(|it| it.to_string_lossy().ends_with(".stub.c"))?;
    let stubs = String::from_utf8_lossy(&fs::read(stubs).ok()?).into_owned();
    // The larger limit came with PTX 8.1.
    let version = if refused.values().next()?.1 <= 4096 {
        "8.0"
    } else {
        "8.1"
    };
    let arch = arch()?;
    let mut outline = Refused {
        ptx: format!(".version {version}\n.target {arch}\n.address_size 64\n"),
        other_kernels: Vec::new(),
    };
    let mut outlined = 0;
    for stub in stubs.split(STUB).skip(1) {
        // A stub is declared before it is defined.
        let (name, rest) = stub.split_once('(')?;
        let Some((header, body)) = rest.split_once('{').filter(|it| !it.0.contains(';')) else {
            continue;
        };
        // A kernel with C linkage keeps its own name, but its stub's is mangled.
        let is_kernel = |kernel: &&&str| {
            **kernel == name || name.starts_with(&format!("_Z{}{kernel}", kernel.len()))
        };
        match refused.keys().find(is_kernel) {
            Some(kernel) => {
                let parameters = parameters(
                    kernel,
                    header,
                    body.split_once("__cudaLaunch(")?.0,
                    refused[kernel].0,
                )?;
                outline.ptx += &format!(".entry {kernel}({}) {{ ret; }}\n", parameters.join(", "));
                outlined += 1;
            }
            None => outline.other_kernels.push(name.to_owned()),
        }
    }
    (outlined == refused.len()).then_some(outline)
}

fn parameters(kernel: &str, header: &str, body: &str, total: u64) -> Option<Vec<String>> {
    let offsets = body.split("__cudaSetupArg").skip(1).map(|call| {
        let offset = call.split_once(')')?.0.rsplit_once(',')?.1;
        offset.trim().trim_end_matches(['U', 'L']).parse().ok()
    });
    let offsets: Vec<u64> = offsets.collect::<Option<_>>()?;
    let mut left = total;
    let declare = |(position, &offset): (usize, &u64)| {
        let kind = header
            .split_once(&format!("__par{position}"))?
            .0
            .rsplit(',')
            .next()?;
        let room = offsets
            .get(position + 1)
            .map_or(Some(left), |next| next.checked_sub(offset))?;
        let size = scalar_bytes(kind.trim()).unwrap_or(room);
        left = left.saturating_sub(size);
        let align = 1u64 << (offset | WIDEST_ALIGNMENT).trailing_zeros();
        Some(format!(
            ".param .align {align} .b8 {kernel}_param_{position}[{size}]"
        ))
    };
    offsets.iter().enumerate().map(declare).collect()
}

/// The room up to the next parameter includes padding, which would misstate a small one.
fn scalar_bytes(kind: &str) -> Option<u64> {
    match kind.rsplit(' ').next()? {
        "char" | "bool" | "_Bool" => Some(1),
        "short" => Some(2),
        "int" | "unsigned" | "float" => Some(4),
        "long" | "double" => Some(8),
        _ => kind.ends_with('*').then_some(8),
    }
}
