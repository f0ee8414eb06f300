//! The host's placeholders for device variables: what `taps` means in host code.
//!
//! The runtime learns them before the recorder is loaded. So they are found in two other ways: a call
//! that takes a symbol shows one, and the symbol table lists a module's static variables, of which
//! cbank later picks those that have a device variable's name.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{log, modules};
use crate::event::{Contents, Event};
use crate::host::{self, ObjectFile, StaticVariable};

/// A larger variable's bytes are not read.
const LARGEST_BYTES: u64 = 1 << 17;

/// The bytes that a process may sample in all, where each read counts as a page more. After a device link there
/// can be thousands of candidates, and as many kernels.
const BUDGET_BYTES: u64 = 1 << 28;
const BYTES_PER_READ: u64 = 4096;

struct Candidate {
    module: u64,
    size: u64,
    /// Whether it starts as zeros, and is small enough to read.
    is_sampled: bool,
    /// The hash that was last recorded.
    digest: Option<u64>,
    /// The device address that was last recorded.
    stands_for: Option<u64>,
}

/// By host address.
static CANDIDATES: Mutex<BTreeMap<u64, Candidate>> = Mutex::new(BTreeMap::new());

/// Whether an address lies in a variable that may be a placeholder.
pub fn holds(address: u64) -> bool {
    let all = log::lock(&CANDIDATES);
    (all.range(..=address).next_back()).is_some_and(|(start, it)| address - start < it.size)
}

/// The runtime has taken `host` to mean the variable at `address`.
pub fn learn(host: u64, address: u64) {
    if (log::lock(&CANDIDATES).get(&host)).is_some_and(|it| it.stands_for == Some(address)) {
        return;
    }
    let Some((module, size)) = modules::variable_at(address) else {
        return;
    };
    let is_read_only = ObjectFile::holding(host).is_some_and(|it| it.is_read_only);
    log::write(&Event::Placeholder {
        host,
        address,
        is_read_only,
    });
    let candidate = Candidate {
        module,
        size,
        is_sampled: !is_read_only && size <= LARGEST_BYTES,
        digest: None,
        stands_for: None,
    };
    log::lock(&CANDIDATES)
        .entry(host)
        .or_insert(candidate)
        .stands_for = Some(address);
}

/// Looks at the module's candidates on a kernel's launches 1, 2, 4 and so on, which keeps the others cheap.
pub fn notice_launch(function: u64) {
    if let Some((module, launches)) = modules::count_launch(function)
        && launches.is_power_of_two()
    {
        let variables = modules::take_origin(module)
            .and_then(|image| ObjectFile::holding(image)?.variables_beside(image));
        // A function's own statics, their guards and the compiler's tables are no placeholders.
        let is_plain = |it: &StaticVariable| {
            !["_ZZ", "_ZG", "_ZT"]
                .iter()
                .any(|start| it.name.starts_with(start))
        };
        (variables.into_iter().flatten().filter(is_plain)).for_each(|it| announce(module, it));
        sample(module);
    }
}

fn announce(module: u64, variable: StaticVariable) {
    let (address, size) = (variable.address, variable.size);
    log::write(&Event::HostVariable {
        module,
        name: variable.name,
        address,
        size,
    });
    log::lock(&CANDIDATES).entry(address).or_insert(Candidate {
        module,
        size,
        is_sampled: variable.starts_as_zeros && size <= LARGEST_BYTES,
        digest: None,
        stands_for: None,
    });
}

fn sample(module: u64) {
    static SPENT: AtomicU64 = AtomicU64::new(0);
    if SPENT.load(Ordering::Relaxed) >= BUDGET_BYTES {
        return;
    }
    let mut all = log::lock(&CANDIDATES);
    for (&address, candidate) in all.iter_mut() {
        if candidate.module == module
            && candidate.is_sampled
            && SPENT.fetch_add(candidate.size + BYTES_PER_READ, Ordering::Relaxed) < BUDGET_BYTES
            && let Some(bytes) = host::read(address, candidate.size)
            && (candidate.digest.is_some() || bytes.iter().any(|&it| it != 0))
        {
            let digest = Contents::digest_of(&bytes);
            if candidate.digest.replace(digest) != Some(digest) {
                log::write(&Event::HostValue { address, digest });
            }
        }
    }
}

pub fn forget_module(module: u64) {
    log::lock(&CANDIDATES).retain(|_, it| it.module != module);
}

/// A context has ended, and the next may use its addresses for other variables.
pub fn forget_addresses() {
    log::lock(&CANDIDATES)
        .values_mut()
        .for_each(|it| it.stands_for = None);
}
