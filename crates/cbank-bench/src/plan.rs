//! Which experiments a run makes.

use cbank_model::WARP_SIZE;

use crate::kernels::{Chase, Delivery, Form, Map, Source, Sweep, Update};
use crate::latency::Latency;

pub(crate) const TABLE_BYTES: [u32; 10] =
    [64, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536];
/// The tables whose reads a thread, work and block size vary too.
pub(crate) const STAGING_BYTES: [u32; 4] = [256, 1024, 4096, 32768];
pub(crate) const ADDRESSES: [u32; 6] = [1, 2, 4, 8, 16, 32];
pub(crate) const READS: [u32; 6] = [1, 4, 16, 64, 256, 1024];
pub(crate) const WORK: [u32; 8] = [1, 2, 4, 6, 8, 10, 12, 16];
pub(crate) const SWEEP_BYTES: [u32; 14] = [
    256, 320, 384, 448, 512, 576, 640, 768, 1024, 1536, 2048, 4096, 8192, 16384,
];
/// The sweeps that are timed in every form, as bytes and work.
pub(crate) const FORM_SWEEPS: [(u32, u32); 6] = [
    (256, 1),
    (1024, 1),
    (256, 4),
    (1024, 4),
    (256, 16),
    (1024, 16),
];
pub(crate) const RING_BYTES: [u32; 15] = [
    512, 1024, 1536, 2048, 2560, 3072, 4096, 6144, 8192, 16384, 24576, 32768, 40960, 49152, 65536,
];
pub(crate) const STRIDES: [u32; 7] = [16, 32, 64, 128, 256, 512, 1024];
/// No shorter than a line, so that every read of a ring that does not fit misses.
pub(crate) const RING_STRIDE: u32 = 256;
/// A ring that no first-level constant cache holds.
pub(crate) const LARGE_RING_BYTES: u32 = 16384;
pub(crate) const LANE_STRIDES: [u32; 7] = [8, 16, 32, 64, 128, 256, 512];
pub(crate) const UPDATE_BYTES: [u32; 3] = [64, 1024, 4000];

/// The chase that the others vary.
pub(crate) const CHASE: Chase = Chase {
    source: Source::Constant,
    map: Map::Permutation,
    bytes: 1024,
    addresses: WARP_SIZE,
    reads: 256,
    work: 0,
    threads: 256,
};

/// A short and a long chase through half a line, where no read can conflict. The difference between
/// them is the cost of the reads alone.
pub(crate) const CONFLICT_FREE: [Chase; 2] = [
    Chase { bytes: 64, ..CHASE },
    Chase {
        bytes: 64,
        reads: 1024,
        ..CHASE
    },
];

pub(crate) const LONG_CHASE: Chase = Chase {
    reads: 10_000,
    ..CHASE
};

pub(crate) const CLASSIC: [(&str, Chase); 3] = [
    (
        "random map",
        Chase {
            map: Map::Random,
            ..LONG_CHASE
        },
    ),
    ("permutation", LONG_CHASE),
    (
        "coherent",
        Chase {
            addresses: 1,
            ..LONG_CHASE
        },
    ),
];

fn distinct<T: PartialEq>(all: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in all {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

/// A chase from each source that has room for its table.
pub(crate) fn from_every_source(chase: Chase) -> impl Iterator<Item = Chase> {
    let sources = Source::ALL
        .into_iter()
        .filter(move |source| source.holds(chase.bytes));
    sources.map(move |source| Chase { source, ..chase })
}

pub(crate) fn chases() -> Vec<Chase> {
    let mut shapes = CLASSIC.map(|(_, chase)| chase).to_vec();
    shapes.extend(CONFLICT_FREE);
    for bytes in TABLE_BYTES {
        let sized = Chase { bytes, ..CHASE };
        shapes.extend(ADDRESSES.map(|addresses| Chase { addresses, ..sized }));
    }
    for bytes in STAGING_BYTES {
        let sized = Chase { bytes, ..CHASE };
        shapes.extend(READS.map(|reads| Chase { reads, ..sized }));
        shapes.extend([2, 6, 16].map(|work| Chase {
            work,
            addresses: 8,
            ..sized
        }));
        for threads in [128, 512] {
            shapes.extend([4, 64].map(|reads| Chase {
                threads,
                reads,
                addresses: 8,
                ..sized
            }));
        }
    }
    distinct(shapes.into_iter().flat_map(from_every_source))
}

pub(crate) fn uniform_sweep(bytes: u32, work: u32) -> Sweep {
    Sweep {
        form: Form::UniformIndexed,
        bytes,
        work,
    }
}

/// What the optimizer moves a sweep to. Its cost does not depend on the bytes.
pub(crate) fn global_sweep(work: u32) -> Sweep {
    Sweep {
        form: Form::Global,
        bytes: 1024,
        work,
    }
}

pub(crate) fn sweeps() -> Vec<Sweep> {
    let mut all = Vec::new();
    for (bytes, work) in FORM_SWEEPS {
        all.extend(Form::ALL.map(|form| Sweep { form, bytes, work }));
    }
    for work in WORK {
        all.extend(SWEEP_BYTES.map(|bytes| uniform_sweep(bytes, work)));
        all.push(global_sweep(work));
    }
    distinct(all)
}

pub(crate) fn latencies() -> Vec<Latency> {
    let mut all = Vec::new();
    for source in [Source::Constant, Source::Global, Source::Shared] {
        all.extend(ADDRESSES.map(|addresses| Latency::Hit { source, addresses }));
    }
    for source in [Source::Constant, Source::Global] {
        all.push(Latency::Alone { source });
        all.extend(STRIDES.map(|stride| Latency::FirstLap { source, stride }));
    }
    all.extend(RING_BYTES.map(|bytes| Latency::Ring {
        bytes,
        stride: RING_STRIDE,
    }));
    all.extend(STRIDES.map(|stride| Latency::Ring {
        bytes: LARGE_RING_BYTES,
        stride,
    }));
    all.extend(LANE_STRIDES.map(|lane_stride| Latency::Scattered { lane_stride }));
    all.extend([true, false].map(|is_on_same_sm| Latency::Follower { is_on_same_sm }));
    distinct(all)
}

pub(crate) fn updates() -> Vec<Update> {
    let sized = |bytes| Delivery::ALL.map(|delivery| Update { delivery, bytes });
    UPDATE_BYTES.into_iter().flat_map(sized).collect()
}
