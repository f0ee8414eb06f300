//! The first half of staging: every thread of the block helps to copy the tables, then all wait.
//!
//! The copy is made anew in each launch, so it sees every upload. It works for any block shape, and
//! reads no byte outside a table.

use std::collections::BTreeSet;

use cbank_analysis::{FunctionId, Object, Program};

use crate::emit::lines::{Lines, cached, emit, space_name};
use crate::place::staging::layout::{COPY_ALIGNMENT, Rows, Staged, Staging, TableCopy};

/// A thread starts this many loads before it waits for the first, once a copy is long enough.
const LOADS_IN_FLIGHT: u64 = 4;
const SHORT_COPY_STEPS: u64 = 256;

pub(crate) fn declare_buffer(staging: &Staging) -> String {
    let (buffer, bytes) = (staging.buffer(), staging.shared_bytes);
    format!(".shared .align {COPY_ALIGNMENT} .b8 {buffer}[{bytes}];")
}

/// Emits the copies that a kernel and its callees read, and the barrier.
pub(crate) fn copy_in(
    (program, kernel): (&Program, FunctionId),
    staging: &Staging,
    realigned: &BTreeSet<Object>,
    code: &mut Lines,
) {
    if staging.first_callee.is_none() {
        emit!(code, "{}", declare_buffer(staging));
    }
    emit!(code, "{{");
    emit!(
        code,
        ".reg .b32 %cbank_thread, %cbank_threads, %cbank_step, %cbank_to, %cbank_t<4>;"
    );
    emit!(
        code,
        ".reg .b32 %cbank_item<{LOADS_IN_FLIGHT}>, %cbank_word<{}>;",
        4 * LOADS_IN_FLIGHT
    );
    emit!(code, ".reg .b64 %cbank_table, %cbank_from;");
    emit!(code, ".reg .pred %cbank_inside<{LOADS_IN_FLIGHT}>;");
    emit!(code, "mov.u32 %cbank_thread, %tid.z;");
    emit!(code, "mov.u32 %cbank_threads, %ntid.z;");
    for axis in ["y", "x"] {
        emit!(code, "mov.u32 %cbank_t0, %ntid.{axis};");
        emit!(code, "mov.u32 %cbank_t1, %tid.{axis};");
        emit!(
            code,
            "mad.lo.u32 %cbank_thread, %cbank_thread, %cbank_t0, %cbank_t1;"
        );
        emit!(
            code,
            "mul.lo.u32 %cbank_threads, %cbank_threads, %cbank_t0;"
        );
    }
    let functions = BTreeSet::from_iter(program.reach(kernel).functions);
    let is_read = |it: &&Staged| it.loads.keys().any(|it| functions.contains(it));
    for (index, Staged { copy, offset, .. }) in staging.copies.iter().filter(is_read).enumerate() {
        let table = program.declaration(copy.table);
        let space = space_name(table.space);
        emit!(code, "mov.u64 %cbank_table, {};", table.name);
        emit!(code, "cvta.{space}.u64 %cbank_table, %cbank_table;");
        emit!(
            code,
            "add.u64 %cbank_table, %cbank_table, {};",
            copy.bytes.start
        );
        emit!(code, "mov.u32 %cbank_to, {};", staging.buffer());
        emit!(code, "add.u32 %cbank_to, %cbank_to, {offset};");
        let alignment = match realigned.contains(&copy.table) {
            true => COPY_ALIGNMENT,
            false => table.align,
        };
        Transfer::new(copy, alignment).emit_loop(index, cached(program.module), code);
    }
    emit!(code, "}}");
    emit!(code, "bar.sync 0;");
}

/// One table's copy as a list of items, each one load and one store.
struct Transfer {
    items: u64,
    load_bytes: u64,
    store_bytes: u64,
    /// How many items in a row load the same bytes.
    repeats: u64,
    rows: Option<Rows>,
}

impl Transfer {
    fn new(copy: &TableCopy, alignment: u64) -> Self {
        let widest = copy.rows.map_or(COPY_ALIGNMENT, |rows| rows.granule);
        let load_bytes = 1 << (alignment | copy.table_bytes() | widest).trailing_zeros();
        let (store_bytes, repeats) = match copy.rows {
            None => (load_bytes, 1),
            Some(rows) if rows.granule == load_bytes => {
                (COPY_ALIGNMENT, rows.width / COPY_ALIGNMENT)
            }
            Some(rows) => (load_bytes, rows.width / rows.slot()),
        };
        Self {
            items: copy.table_bytes() / load_bytes * repeats,
            load_bytes,
            store_bytes,
            repeats,
            rows: copy.rows,
        }
    }

    fn emit_loop(&self, label: usize, cached: &str, code: &mut Lines) {
        let in_flight = if self.items > SHORT_COPY_STEPS {
            LOADS_IN_FLIGHT
        } else {
            1
        };
        emit!(code, "mov.u32 %cbank_step, %cbank_thread;");
        emit!(code, "$cbank_copy{label}:");
        emit!(code, ".pragma \"nounroll\";");
        for slot in 0..in_flight {
            emit!(code, "mov.u32 %cbank_item{slot}, %cbank_step;");
            emit!(code, "add.u32 %cbank_step, %cbank_step, %cbank_threads;");
            emit!(
                code,
                "setp.lt.u32 %cbank_inside{slot}, %cbank_item{slot}, {};",
                self.items
            );
            emit!(
                code,
                "shr.u32 %cbank_t0, %cbank_item{slot}, {};",
                self.repeats.ilog2()
            );
            emit!(
                code,
                "mad.wide.u32 %cbank_from, %cbank_t0, {}, %cbank_table;",
                self.load_bytes
            );
            let (shape, words) = self.operand(slot, self.load_bytes);
            emit!(
                code,
                "@%cbank_inside{slot} ld{cached}.{shape} {words}, [%cbank_from];"
            );
        }
        for slot in 0..in_flight {
            self.emit_store_address(slot, code);
            let (shape, words) = self.operand(slot, self.store_bytes);
            emit!(
                code,
                "@%cbank_inside{slot} st.shared.{shape} [%cbank_t0], {words};"
            );
        }
        emit!(
            code,
            "setp.lt.u32 %cbank_inside0, %cbank_step, {};",
            self.items
        );
        emit!(code, "@%cbank_inside0 bra $cbank_copy{label};");
    }

    /// Leaves the address in `%cbank_t0`.
    fn emit_store_address(&self, slot: u64, code: &mut Lines) {
        let is_in_order = |rows: &Rows| rows.granule == self.load_bytes && rows.width == rows.pitch;
        let Some(rows) = self.rows.filter(|rows| !is_in_order(rows)) else {
            let bytes = self.store_bytes;
            emit!(
                code,
                "mad.lo.u32 %cbank_t0, %cbank_item{slot}, {bytes}, %cbank_to;"
            );
            return;
        };
        // The offset in the table, its row, its place in a granule, and which repeat in the row.
        let (granule, pitch, step) = (rows.granule, rows.pitch, rows.width / self.repeats);
        emit!(
            code,
            "shr.u32 %cbank_t0, %cbank_item{slot}, {};",
            self.repeats.ilog2()
        );
        emit!(
            code,
            "mul.lo.u32 %cbank_t0, %cbank_t0, {};",
            self.load_bytes
        );
        emit!(code, "shr.u32 %cbank_t1, %cbank_t0, {};", granule.ilog2());
        emit!(code, "and.b32 %cbank_t2, %cbank_t0, {};", granule - 1);
        emit!(
            code,
            "and.b32 %cbank_t3, %cbank_item{slot}, {};",
            self.repeats - 1
        );
        emit!(code, "mad.lo.u32 %cbank_t0, %cbank_t1, {pitch}, %cbank_to;");
        emit!(code, "mad.lo.u32 %cbank_t0, %cbank_t3, {step}, %cbank_t0;");
        emit!(code, "add.u32 %cbank_t0, %cbank_t0, %cbank_t2;");
    }

    /// The type and the registers of an access. A store wider than the load repeats what was loaded.
    fn operand(&self, slot: u64, bytes: u64) -> (String, String) {
        let word = |index: u64| {
            format!(
                "%cbank_word{}",
                4 * slot + index % self.load_bytes.div_ceil(4)
            )
        };
        if bytes <= 4 {
            return (format!("u{}", 8 * bytes), word(0));
        }
        let words: Vec<String> = (0..bytes / 4).map(word).collect();
        (
            format!("v{}.u32", words.len()),
            format!("{{{}}}", words.join(", ")),
        )
    }
}
