//! Each kernel's time and shape, from CUPTI's activity records.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::cupti::check;
use super::{log, mode};
use crate::event::{Event, KernelRun};
use crate::library::Library;
use crate::raw::Words;

/// The kind of record that does not make kernels run one at a time.
const CONCURRENT_KERNEL: u32 = 10;
const FLUSH_FORCED: u32 = 1;
/// CUPTI's version in CUDA 11.8, which added the cluster's size to a kernel's record.
const VERSION_WITH_CLUSTERS: u32 = 18;

/// Room for some 38,000 records, so that CUPTI's thread seldom runs beside the program.
type Buffer = MaybeUninit<[u64; 1 << 20]>;
type Lend = extern "C" fn(&mut *mut Buffer, &mut usize, &mut usize);
type Drain = extern "C" fn(u64, u32, *mut Buffer, usize, usize);

struct Activity {
    next_record: unsafe extern "C" fn(*mut Buffer, usize, &mut u64) -> c_int,
    dropped_records: extern "C" fn(u64, u32, &mut usize) -> c_int,
    flush: extern "C" fn(u32) -> c_int,
    has_clusters: bool,
}

static ACTIVITY: OnceLock<Activity> = OnceLock::new();
static HAS_LOST_SOME: AtomicBool = AtomicBool::new(false);

pub fn start(cupti: &Library) -> Result<(), String> {
    let register: extern "C" fn(Lend, Drain) -> c_int;
    let enable: extern "C" fn(u32) -> c_int;
    // SAFETY: each type is the signature that CUPTI documents.
    let activity = unsafe {
        register = cupti.function(c"cuptiActivityRegisterCallbacks")?;
        enable = cupti.function(c"cuptiActivityEnable")?;
        let get_version: extern "C" fn(&mut u32) -> c_int = cupti.function(c"cuptiGetVersion")?;
        let mut version = 0;
        get_version(&mut version);
        Activity {
            has_clusters: version >= VERSION_WITH_CLUSTERS,
            next_record: cupti.function(c"cuptiActivityGetNextRecord")?,
            dropped_records: cupti.function(c"cuptiActivityGetNumDroppedRecords")?,
            flush: cupti.function(c"cuptiActivityFlushAll")?,
        }
    };
    ACTIVITY.get_or_init(|| activity);
    check(register(lend, drain))?;
    check(enable(CONCURRENT_KERNEL))?;
    if mode::is_tuning() {
        log::set_incomplete(true);
    }
    // SAFETY: the library is never unloaded, so the function outlives the process.
    unsafe { libc::atexit(finish) };
    Ok(())
}

extern "C" fn lend(buffer: &mut *mut Buffer, size: &mut usize, most_records: &mut usize) {
    *buffer = Box::into_raw(Box::new_uninit());
    *size = size_of::<Buffer>();
    *most_records = 0;
}

extern "C" fn drain(context: u64, stream: u32, buffer: *mut Buffer, _: usize, used: usize) {
    let Some(activity) = ACTIVITY.get() else {
        return;
    };
    let mut address = 0;
    // `watch` needs only the launches and nanoseconds of each kernel and block.
    let mut totals = BTreeMap::<_, (u64, u64)>::new();
    // SAFETY: CUPTI filled that much of the buffer, and `address` is null or its last answer.
    while unsafe { (activity.next_record)(buffer, used, &mut address) } == 0 {
        // SAFETY: every record starts with its kind, and the rest is read only of a kernel's.
        let record = unsafe { Words::at(address) };
        if record.int(0) == CONCURRENT_KERNEL && !mode::is_tuning() {
            if let Some(run) = kernel_run(record) {
                let total = totals.entry((run.name, run.block)).or_default();
                *total = (total.0 + 1, total.1.saturating_add(run.nanoseconds));
            }
        } else if record.int(0) == CONCURRENT_KERNEL {
            let cluster = (activity.has_clusters).then(|| [44, 45, 46].map(|at| record.half(at)));
            let event = |run| match cluster.filter(|it| it.iter().any(|&blocks| blocks > 1)) {
                Some(cluster) => Event::RanInClusters { run, cluster },
                None => Event::Ran { run },
            };
            match kernel_run(record).map(event) {
                Some(event) => log::enter(|| log::write(&event)),
                None => HAS_LOST_SOME.store(true, Ordering::Relaxed),
            }
        }
    }
    for ((name, block), (launches, nanoseconds)) in totals {
        let event = Event::KernelTime {
            name,
            block,
            launches,
            nanoseconds,
        };
        log::enter(|| log::write(&event));
    }
    let mut dropped = 0;
    (activity.dropped_records)(context, stream, &mut dropped);
    HAS_LOST_SOME.fetch_or(dropped > 0, Ordering::Relaxed);
    // SAFETY: `lend` made it, and CUPTI is giving it back.
    drop(unsafe { Box::from_raw(buffer) });
}

/// Reads the fields that every version of the record has had since CUDA 9. A kernel that had not
/// ended has no time.
fn kernel_run(record: Words) -> Option<KernelRun> {
    let (start, end) = (record.word(2), record.word(3));
    let [[_, grid_x], [grid_y, grid_z], [x, y], [z, _], [shared, _]] =
        [6, 7, 8, 9, 10].map(|word| record.halves(word));
    Some(KernelRun {
        nanoseconds: end.checked_sub(start).filter(|_| start != 0)?,
        name: record.text(13),
        grid: [grid_x, grid_y, grid_z],
        block: [x, y, z],
        dynamic_shared_bytes: shared,
        is_cooperative: matches!(record.int(17) as u8, 1 | 2),
    })
}

extern "C" fn finish() {
    // The flush calls `drain` on this thread, so it has to be outside `enter`.
    let mut activity = None;
    log::enter(|| activity = ACTIVITY.get());
    if let Some(activity) = activity {
        let has_failed = (activity.flush)(FLUSH_FORCED) != 0;
        if mode::is_tuning() {
            log::set_incomplete(has_failed || HAS_LOST_SOME.load(Ordering::Relaxed));
        }
    }
}
