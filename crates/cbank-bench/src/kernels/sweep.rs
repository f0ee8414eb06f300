//! Throughput of uniform reads: every thread evaluates polynomials with the table's coefficients.

use anyhow::Result;
use cbank_model::WARP_SIZE;
use serde::{Deserialize, Serialize};

use super::{Periodic, Program, Source, TABLE, WORD_BYTES};
use crate::random::Random;

/// How a coefficient reaches its multiply-add.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    /// As part of the instruction.
    Immediate,
    /// From a fixed offset in the bank.
    Operand,
    /// Through an index that the compiler knows to be uniform.
    UniformIndexed,
    /// Through an index that only happens to be uniform.
    LaneIndexed,
    /// Uniform-indexed, and moved to global by the optimizer.
    Global,
}

impl Form {
    pub const ALL: [Self; 5] = [
        Self::Immediate,
        Self::Operand,
        Self::UniformIndexed,
        Self::LaneIndexed,
        Self::Global,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Immediate => "immediate",
            Self::Operand => "bank operand",
            Self::UniformIndexed => "uniform-indexed",
            Self::LaneIndexed => "lane-indexed",
            Self::Global => "global",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sweep {
    pub form: Form,
    /// A multiple of one unrolled iteration.
    pub bytes: u32,
    /// The multiply-adds that use each coefficient.
    pub work: u32,
}

const UNROLL: u32 = 16;
const THREADS: u32 = 256;
/// A thread sweeps the table until it has read about this many words.
const READS: u32 = 4096;
/// The distance between the points at which one thread evaluates.
const SPACING: f32 = 1.0 / 1024.0;

impl Sweep {
    pub fn reads(self) -> u32 {
        self.passes() * self.words()
    }

    /// The PTX instructions for each read of an indexed loop with this much work, as the optimizer
    /// counts them: the loop's own four are shared by an iteration.
    pub fn instructions_per_read(work: f64) -> f64 {
        work + 1.0 + 4.0 / f64::from(UNROLL)
    }

    pub fn program(self) -> Result<Periodic> {
        let mut random = Random(self.bytes.into());
        let coefficient = |_| (random.below(1 << 16) as f32 / 65536.0).to_bits();
        let table = Vec::from_iter((0..self.words()).map(coefficient));
        let warp = (0..WARP_SIZE).flat_map(|lane| {
            let point = 0.9 + lane as f32 * SPACING;
            [point.to_bits(), self.evaluate(&table, point)]
        });
        let warps = Periodic::PERIOD * THREADS / WARP_SIZE;
        let source = match self.form {
            Form::Global => Source::Global,
            _ => Source::Constant,
        };
        Ok(Periodic(Program {
            ptx: Periodic::module(source, self.bytes, THREADS, &self.body(&table))?,
            source,
            input: Vec::from_iter(warp).repeat(warps as usize),
            table,
            threads: THREADS,
            scalars: [self.passes(), self.bytes],
        }))
    }

    fn words(self) -> u32 {
        self.bytes / WORD_BYTES
    }

    fn passes(self) -> u32 {
        READS.div_ceil(self.words())
    }

    fn evaluate(self, table: &[u32], first_point: f32) -> u32 {
        let polynomial = |number| {
            let point = first_point + number as f32 * SPACING;
            let coefficients = table.iter().cycle().take(self.reads() as usize);
            let step = |sum: f32, &bits| sum.mul_add(point, f32::from_bits(bits));
            coefficients.fold(0.0, step).to_bits()
        };
        (0..self.work).map(polynomial).fold(0, u32::wrapping_add)
    }

    fn for_each_sum(self, code: impl Fn(u32) -> String) -> String {
        (0..self.work).map(code).collect()
    }

    fn body(self, table: &[u32]) -> String {
        let start = self.for_each_sum(|n| {
            let distance = (n as f32 * SPACING).to_bits();
            format!("add.rn.f32 %x{n}, %c, 0f{distance:08X};\nmov.f32 %sum{n}, 0f00000000;\n")
        });
        let finish =
            self.for_each_sum(|n| format!("mov.b32 %t0, %sum{n};\nadd.u32 %index, %index, %t0;\n"));
        let (work, pass) = (self.work, self.pass(table));
        format!(
            ".reg .f32 %c, %x<{work}>, %sum<{work}>;
            mov.b32 %c, %index;
            {start}
            pass:
            .pragma \"nounroll\";
            {pass}
            sub.u32 %count, %count, 1;
            setp.ne.u32 %p, %count, 0;
            @%p bra pass;
            mov.u32 %index, 0;
            {finish}"
        )
    }

    fn pass(self, table: &[u32]) -> String {
        let work = self.for_each_sum(|n| format!("fma.rn.f32 %sum{n}, %sum{n}, %x{n}, %c;\n"));
        let loads = |base: &str, words: u32| -> String {
            let load = |word| format!("ld.const.f32 %c, [{base}+{}];\n{work}", word * WORD_BYTES);
            (0..words).map(load).collect()
        };
        let first_offset = match self.form {
            Form::Immediate => {
                let step = |bits| format!("mov.f32 %c, 0f{bits:08X};\n{work}");
                return table.iter().map(step).collect();
            }
            Form::Operand => return loads(TABLE, self.words()),
            // The sign of a thread's point is 0, which the compiler cannot know.
            Form::LaneIndexed => "shr.u32 %t0, %index, 31;\nmul.wide.u32 %offset, %t0, 4;",
            Form::UniformIndexed => "mov.u64 %offset, 0;",
            // The optimizer cannot prove that this is 0, so it does not merge the loads.
            Form::Global => "shr.u32 %t0, %extra, 31;\nmul.wide.u32 %offset, %t0, 4;",
        };
        let (iteration, iteration_bytes) = (loads("%address", UNROLL), UNROLL * WORD_BYTES);
        format!(
            "{first_offset}
            add.s64 %address, %table, %offset;
            mov.u32 %t1, 0;
            iteration:
            .pragma \"nounroll\";
            {iteration}
            add.s64 %address, %address, {iteration_bytes};
            add.s32 %t1, %t1, {iteration_bytes};
            setp.lt.s32 %p, %t1, %extra;
            @%p bra iteration;"
        )
    }
}
