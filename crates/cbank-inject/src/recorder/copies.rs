//! Copies and memsets: what each one writes, and what its call waits for.

use super::call::{Call, finish_all_contexts, thread_number, unseen};
use super::driver::{self, Memory};
use super::{mode, modules, nested, sources};
use crate::event::{Blind, Contents, Rows, Wait, Work};
use crate::raw::Words;

const HOST: u32 = 1;
const DEVICE: u32 = 2;
const ARRAY: u32 = 3;
const UNIFIED: u32 = 4;

/// The copies that take a destination, a source and a size.
pub fn linear(name: &str) -> Option<fn(&Call)> {
    Some(match name {
        "cuMemcpy" => |it| Transfer::linear(it, [UNIFIED, UNIFIED]).synchronous(it),
        "cuMemcpyHtoD_v2" => |it| Transfer::linear(it, [DEVICE, HOST]).synchronous(it),
        "cuMemcpyDtoH_v2" => |it| Transfer::linear(it, [HOST, DEVICE]).synchronous(it),
        "cuMemcpyDtoD_v2" => |it| Transfer::linear(it, [DEVICE, DEVICE]).synchronous(it),
        "cuMemcpyAsync" => |it| Transfer::linear(it, [UNIFIED, UNIFIED]).asynchronous(it, 3),
        "cuMemcpyHtoDAsync_v2" => |it| Transfer::linear(it, [DEVICE, HOST]).asynchronous(it, 3),
        "cuMemcpyDtoHAsync_v2" => |it| Transfer::linear(it, [HOST, DEVICE]).asynchronous(it, 3),
        "cuMemcpyDtoDAsync_v2" => |it| Transfer::linear(it, [DEVICE, DEVICE]).asynchronous(it, 3),
        "cuMemcpyWithAttributesAsync" => |it| {
            const DURING_THE_CALL: u32 = 2;
            let attributes = it.arguments.follow(3);
            let is_read_later = !attributes.is_null() && attributes.int(0) != DURING_THE_CALL;
            Transfer::linear(it, [UNIFIED, UNIFIED]).in_stream(it, 4, is_read_later);
        },
        _ => return None,
    })
}

pub fn handler(name: &str) -> Option<fn(&Call)> {
    Some(match name {
        "cuMemcpyPeer" => |it| Transfer::between_peers(it).between_contexts(it),
        "cuMemcpyPeerAsync" => |it| Transfer::between_peers(it).asynchronous(it, 5),
        "cuMemcpy2D_v2" | "cuMemcpy2DUnaligned_v2" => {
            |it| Transfer::planar(it.arguments.follow(0)).synchronous(it)
        }
        "cuMemcpy2DAsync_v2" => |it| Transfer::planar(it.arguments.follow(0)).asynchronous(it, 1),
        "cuMemcpy3D_v2" => |it| Transfer::solid(it.arguments.follow(0)).synchronous(it),
        "cuMemcpy3DPeer" => |it| Transfer::solid(it.arguments.follow(0)).between_contexts(it),
        "cuMemcpy3DAsync_v2" | "cuMemcpy3DPeerAsync" => {
            |it| Transfer::solid(it.arguments.follow(0)).asynchronous(it, 1)
        }
        "cuMemcpyBatchAsync" => |it| batch(it, 8),
        "cuMemcpyBatchAsync_v2" => |it| batch(it, 7),
        "cuMemcpy3DBatchAsync" => |it| solid_batch(it, 4),
        "cuMemcpy3DBatchAsync_v2" => |it| solid_batch(it, 3),
        "cuMemcpy3DWithAttributesAsync" => {
            |it| Transfer::of_operation(it.arguments.follow(0)).in_stream(it, 2, false)
        }
        "cuMemcpyDtoA_v2" | "cuMemcpyAtoA_v2" => |it| it.enqueue(0, Work::Other, Wait::No),
        "cuMemcpyAtoD_v2" => |it| it.enqueue(0, opaque_write(it.word(0), it.word(3)), Wait::No),
        "cuMemcpyAtoH_v2" => |it| Transfer::from_array(it).synchronous(it),
        "cuMemcpyAtoHAsync_v2" => |it| Transfer::from_array(it).asynchronous(it, 4),
        "cuMemcpyHtoA_v2" => |it| it.enqueue(0, Work::Other, Wait::ForThis),

        "cuMemsetD8_v2" => |it| memset(it, 1, 0),
        "cuMemsetD16_v2" => |it| memset(it, 2, 0),
        "cuMemsetD32_v2" => |it| memset(it, 4, 0),
        "cuMemsetD8Async" => |it| memset(it, 1, it.word(3)),
        "cuMemsetD16Async" => |it| memset(it, 2, it.word(3)),
        "cuMemsetD32Async" => |it| memset(it, 4, it.word(3)),
        "cuMemsetD2D8_v2" => |it| memset_rows(it, 1, 0),
        "cuMemsetD2D16_v2" => |it| memset_rows(it, 2, 0),
        "cuMemsetD2D32_v2" => |it| memset_rows(it, 4, 0),
        "cuMemsetD2D8Async" => |it| memset_rows(it, 1, it.word(5)),
        "cuMemsetD2D16Async" => |it| memset_rows(it, 2, it.word(5)),
        "cuMemsetD2D32Async" => |it| memset_rows(it, 4, it.word(5)),

        "cuStreamWriteValue32" | "cuStreamWriteValue32_v2" => |it| write_value(it, 4),
        "cuStreamWriteValue64" | "cuStreamWriteValue64_v2" => |it| write_value(it, 8),
        "cuStreamBatchMemOp" | "cuStreamBatchMemOp_v2" => memory_operations,
        _ => return None,
    })
}

/// A copy, in which address 0 stands for an array.
pub struct Transfer {
    target: Rows,
    source: u64,
    /// The memory types that the call declares for the target and the source. The driver calls any
    /// address that it does not know pageable, so its answer alone does not make one readable.
    types: [u32; 2],
}

impl Transfer {
    fn of_row(target: u64, source: u64, size: u64, types: [u32; 2]) -> Self {
        Self {
            target: Rows::one(target, size),
            source,
            types,
        }
    }

    fn linear(call: &Call, types: [u32; 2]) -> Self {
        Self::of_row(call.word(0), call.word(1), call.word(2), types)
    }

    fn between_peers(call: &Call) -> Self {
        Self::of_row(call.word(0), call.word(2), call.word(4), [DEVICE, DEVICE])
    }

    fn from_array(call: &Call) -> Self {
        Self::of_row(call.word(0), 0, call.word(3), [HOST, ARRAY])
    }

    /// Reads a `CUDA_MEMCPY2D`.
    fn planar(copy: Words) -> Self {
        let start = |side: Words| address(side.skip(2), side.word(0), side.word(1), side.word(6));
        Self {
            target: Rows {
                height: copy.word(15),
                pitch: copy.word(13),
                ..Rows::one(start(copy.skip(7)), copy.word(14))
            },
            source: start(copy),
            types: [copy.int(9), copy.int(2)],
        }
    }

    /// Reads a `CUDA_MEMCPY3D`, or its twin for peers.
    pub fn solid(copy: Words) -> Self {
        let start = |side: Words| {
            let row = side
                .word(2)
                .wrapping_mul(side.word(10))
                .wrapping_add(side.word(1));
            address(side.skip(4), side.word(0), row, side.word(9))
        };
        Self {
            target: Rows {
                address: start(copy.skip(11)),
                width: copy.word(22),
                height: copy.word(23),
                depth: copy.word(24),
                pitch: copy.word(20),
                slice_height: copy.word(21),
            },
            source: start(copy),
            types: [copy.int(15), copy.int(4)],
        }
    }

    /// Reads a `CUDA_MEMCPY3D_BATCH_OP`. Its extent counts bytes, unless one side is an array.
    fn of_operation(operation: Words) -> Self {
        const POINTER: u32 = 1;
        let [width, height, depth] = [10, 11, 12].map(|place| operation.word(place));
        let (source, target) = (operation, operation.skip(5));
        let start = |side: Words| match side.int(0) {
            POINTER => (side.word(1), UNIFIED),
            _ => (0, ARRAY),
        };
        // Zero means that the rows or the slices are packed.
        let or_packed = |step: u64, packed| if step == 0 { packed } else { step };
        Self {
            target: Rows {
                address: start(target).0,
                width,
                height,
                depth,
                pitch: or_packed(target.word(2), width),
                slice_height: or_packed(target.word(3), height),
            },
            source: start(source).0,
            types: [start(target).1, start(source).1],
        }
    }

    /// A graph reads its source anew at each launch, so the present bytes need not be the ones that it copies.
    pub fn in_graph(&self) -> Work {
        let (address, size, source) = (self.target.address, self.target.span(), self.source);
        // Memory that the graph itself allocates is unknown to the driver until it runs.
        let is_certain = || self.types[1] == HOST || memory_at(source) == Memory::Pinned;
        if self.is_readable_upload() && (!mode::is_tuning() || is_certain()) {
            return Work::Upload {
                address,
                size,
                source,
            };
        }
        self.opaque()
    }

    fn opaque(&self) -> Work {
        let (address, size) = (self.target.address, self.target.span());
        sources::expose(std::iter::once(address..address.saturating_add(size)));
        self.download()
            .unwrap_or_else(|| opaque_write(address, size))
    }

    fn is_readable_upload(&self) -> bool {
        (self.target.height, self.target.depth) == (1, 1)
            && self.target.width > 0
            && modules::is_small_variable(self.target.address, self.target.width)
            && is_on_host(self.source, self.types[1])
    }

    fn download(&self) -> Option<Work> {
        let is_download = mode::is_tuning()
            && self.target.span() > 0
            && is_on_host(self.target.address, self.types[0])
            && !is_on_host(self.source, self.types[1]);
        is_download.then(|| Work::Download {
            target: self.target.clone(),
        })
    }

    fn work(&self, is_read_later: bool) -> Work {
        let (address, size) = (self.target.address, self.target.span());
        if !self.is_readable_upload() {
            return self.opaque();
        }
        // SAFETY: the driver has just accepted these bytes of host memory as the source of a
        // copy that runs, and is not captured.
        let bytes = unsafe { std::slice::from_raw_parts(self.source as _, size as usize) };
        if mode::is_tuning() {
            return known_write(address, bytes);
        }
        let bytes = sources::describe(bytes);
        let is_pending =
            is_read_later && sources::expect(address, self.source, size, bytes.contents.digest);
        Work::Copy {
            address,
            size,
            bytes,
            pinned: is_pending.then_some(self.source),
        }
    }

    fn synchronous(&self, call: &Call) {
        let wait = match (memory_at(self.source), memory_at(self.target.address)) {
            (Memory::Device, Memory::Device) => Wait::No,
            (Memory::Pageable, Memory::Device) => Wait::ForEarlier,
            _ => Wait::ForThis,
        };
        self.enqueue(call, 0, false, wait);
    }

    /// It is ordered against both contexts' work. Taking it as a wait for all of them can hide a
    /// race, and never invents one.
    fn between_contexts(&self, call: &Call) {
        finish_all_contexts();
        call.enqueue(0, self.work(false), Wait::ForThis);
    }

    fn asynchronous(&self, call: &Call, stream: usize) {
        self.in_stream(call, stream, true);
    }

    /// `is_read_later` says whether a pinned source is sure to be read only when the copy runs.
    fn in_stream(&self, call: &Call, stream: usize, is_read_later: bool) {
        // The driver can fill pageable memory only before it returns.
        let wait = match memory_at(self.target.address) {
            Memory::Pageable => Wait::ForThis,
            _ => Wait::No,
        };
        self.enqueue(call, call.word(stream), is_read_later, wait);
    }

    fn enqueue(&self, call: &Call, stream: u64, is_read_later: bool, wait: Wait) {
        nested::note_copy(self.target.address);
        let is_run = call.enqueue_with(stream, || self.work(is_read_later), wait);
        if !is_run && !mode::is_tuning() && self.is_readable_upload() {
            sources::capture(
                thread_number(),
                self.target.address,
                self.source,
                self.target.width,
            );
        }
    }
}

fn memory_at(address: u64) -> Memory {
    match address == 0 || modules::is_small_variable(address, 1) {
        true => Memory::Device,
        false => driver::get().memory_at(address),
    }
}

/// `place` is a memory type, a host pointer and a device pointer.
fn address(place: Words, column: u64, row: u64, pitch: u64) -> u64 {
    let base = match place.int(0) {
        ARRAY => return 0,
        HOST => place.word(1),
        _ => place.word(2),
    };
    base.wrapping_add(row.wrapping_mul(pitch))
        .wrapping_add(column)
}

fn is_on_host(address: u64, declared: u32) -> bool {
    declared != DEVICE && matches!(memory_at(address), Memory::Pageable | Memory::Pinned)
}

fn opaque_write(address: u64, size: u64) -> Work {
    if mode::is_tuning() && !modules::is_small_variable(address, size) {
        return Work::Other;
    }
    Work::Write {
        address,
        size,
        contents: None,
    }
}

fn known_write(address: u64, bytes: &[u8]) -> Work {
    Work::Write {
        address,
        size: bytes.len() as u64,
        contents: Some(match mode::is_tuning() {
            true => Contents::whole(bytes),
            false => Contents::of(bytes),
        }),
    }
}

fn batch(call: &Call, stream: usize) {
    for index in 0..call.word(3) as usize {
        let [target, source, size] = [0, 1, 2].map(|list| call.arguments.follow(list).word(index));
        Transfer::of_row(target, source, size, [UNIFIED, UNIFIED]).in_stream(call, stream, false);
    }
}

fn solid_batch(call: &Call, stream: usize) {
    const WORDS_EACH: usize = 14;
    for index in 0..call.word(0) as usize {
        let operation = call.arguments.follow(1).skip(WORDS_EACH * index);
        Transfer::of_operation(operation).in_stream(call, stream, false);
    }
}

/// A memset of `rows` rows, each of `width` elements of `element_bytes`.
pub fn fill(
    address: u64,
    pitch: u64,
    value: u32,
    element_bytes: usize,
    width: u64,
    rows: u64,
) -> Work {
    let target = Rows {
        height: rows,
        pitch,
        ..Rows::one(address, width.saturating_mul(element_bytes as u64))
    };
    let element = &value.to_le_bytes()[..element_bytes.min(4)];
    match rows == 1 && modules::is_small_variable(address, target.width) {
        true => known_write(address, &element.repeat(width as usize)),
        false => opaque_write(address, target.span()),
    }
}

fn memset(call: &Call, element_bytes: usize, stream: u64) {
    let work = fill(
        call.word(0),
        0,
        call.arguments.int(1),
        element_bytes,
        call.word(2),
        1,
    );
    call.enqueue(stream, work, Wait::No);
}

fn memset_rows(call: &Call, element_bytes: usize, stream: u64) {
    let [address, pitch, width, rows] = [0, 1, 3, 4].map(|place| call.word(place));
    let work = fill(
        address,
        pitch,
        call.arguments.int(2),
        element_bytes,
        width,
        rows,
    );
    call.enqueue(stream, work, Wait::No);
}

fn write_value(call: &Call, size: u64) {
    call.enqueue(call.word(0), opaque_write(call.word(1), size), Wait::No);
    call.enqueue(call.word(0), Work::Signal, Wait::No);
}

/// Reads an array of `CUstreamBatchMemOpParams`.
fn memory_operations(call: &Call) {
    const WORDS_EACH: usize = 6;
    const WAIT_32: u32 = 1;
    const WRITE_32: u32 = 2;
    const WAIT_64: u32 = 4;
    const WRITE_64: u32 = 5;
    for index in 0..call.arguments.int(1) as usize {
        let operation = call.arguments.follow(2).skip(WORDS_EACH * index);
        let write = |size| {
            call.enqueue(
                call.word(0),
                opaque_write(operation.word(1), size),
                Wait::No,
            )
        };
        match operation.int(0) {
            WAIT_32 | WAIT_64 => unseen(Blind::MemoryWait),
            WRITE_32 => write(4),
            WRITE_64 => write(8),
            _ => {}
        }
    }
    call.enqueue(call.word(0), Work::Signal, Wait::No);
}
