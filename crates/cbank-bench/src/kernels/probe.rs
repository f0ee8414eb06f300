//! Latency: one warp at a time chases through a ring, and reads the SM's clock around each iteration.

use anyhow::{Result, ensure};
use cbank_model::{BANK_BYTES, WARP_SIZE};

use super::chase::repeated;
use super::{Program, Source, WORD_BYTES, module};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Probe {
    pub source: Source,
    /// The size of the ring.
    pub bytes: u32,
    /// The bytes from one read to the next. With 0, a lane reads one word again and again.
    pub stride: u32,
    pub addresses: u32,
    /// The bytes from one lane's address to the next lane's.
    pub lane_stride: u32,
    /// The reads between two looks at the clock.
    pub hops: u32,
    pub iterations: u32,
    /// Blocks take turns, each with one warp.
    pub blocks: u32,
}

/// One block's turn.
pub(crate) struct Visit {
    pub sm: u32,
    /// The cycles of each iteration.
    pub iterations: Vec<f64>,
    /// The cycles from the first iteration to the last.
    pub span: u32,
}

/// The output starts with the count of turns that were handed out, and of those that are over.
const COUNTERS: u32 = 2;
/// A turn's record has the lanes' last indices, the SM, the span, and then the iterations.
const RECORD_HEAD: u32 = WARP_SIZE + 2;

impl Probe {
    /// Reads that hit, for some tens of milliseconds.
    pub const CLOCK: Self = Self {
        source: Source::Constant,
        bytes: 128,
        stride: WORD_BYTES,
        addresses: 1,
        lane_stride: WORD_BYTES,
        hops: 128,
        iterations: 10_001,
        blocks: 1,
    };

    pub fn program(self) -> Result<Program> {
        // Rings of all sizes get the same declaration, so that they share one compiled kernel.
        let declared = match self.source {
            Source::Constant | Source::Global => BANK_BYTES as u32,
            _ => self.bytes,
        };
        Ok(Program {
            ptx: module(self.source, declared, &self.body())?,
            source: self.source,
            table: self.ring(),
            input: self.starts().collect(),
            threads: WARP_SIZE,
            scalars: [self.iterations, 0],
        })
    }

    pub fn output_words(self) -> usize {
        (COUNTERS + self.blocks * (RECORD_HEAD + self.iterations)) as usize
    }

    /// Checks an output, and returns its turns in the order that they ran.
    pub fn visits(self, output: &[u32]) -> Result<Vec<Visit>> {
        let ends = repeated(&self.ring(), self.hops * self.iterations);
        let expected = Vec::from_iter(self.starts().map(|start| ends[start as usize]));
        let (counters, records) = output.split_at(COUNTERS as usize);
        let visit = |record: &[u32]| {
            ensure!(
                counters == [self.blocks; 2] && record.starts_with(&expected),
                "the GPU's result differs from the host's in {self:?}"
            );
            let iterations = record[RECORD_HEAD as usize..].iter();
            Ok(Visit {
                sm: record[WARP_SIZE as usize],
                span: record[WARP_SIZE as usize + 1],
                iterations: iterations.map(|&cycles| cycles.into()).collect(),
            })
        };
        let records = records.chunks((RECORD_HEAD + self.iterations) as usize);
        records.map(visit).collect()
    }

    fn ring(self) -> Vec<u32> {
        let words = self.bytes / WORD_BYTES;
        let next = |index| (index + self.stride / WORD_BYTES) % words;
        (0..words).map(next).collect()
    }

    fn starts(self) -> impl Iterator<Item = u32> {
        (0..WARP_SIZE).map(move |lane| lane % self.addresses * self.lane_stride / WORD_BYTES)
    }

    /// A block waits only for blocks that already hold a turn, and so are running. The first read of an
    /// iteration depends on the clock (`%extra` is 0), and the clock follows a store of the last.
    fn body(self) -> String {
        let hop = self.source.hop("mul.wide.u32 %offset, %index, 4;");
        let hops = hop.repeat(self.hops as usize);
        let (counters, head) = (COUNTERS * WORD_BYTES, RECORD_HEAD * WORD_BYTES);
        let (sm, span) = (head - 2 * WORD_BYTES, head - WORD_BYTES);
        format!(
            ".reg .b32 %turn, %start, %before, %after;
            .reg .b64 %record, %mine;
            .reg .pred %leads;
            mad.wide.u32 %input, %thread, 4, %input;
            ld.global.u32 %index, [%input];
            setp.eq.u32 %leads, %thread, 0;
            mov.u32 %turn, 0;
            @%leads atom.global.add.u32 %turn, [%output], 1;
            shfl.sync.idx.b32 %turn, %turn, 0, 31, -1;
            wait:
            ld.volatile.global.u32 %t0, [%output+4];
            setp.ne.u32 %p, %t0, %turn;
            @%p bra wait;
            add.u32 %t0, %count, {RECORD_HEAD};
            mul.lo.u32 %t0, %t0, %turn;
            mad.wide.u32 %record, %t0, 4, %output;
            add.s64 %record, %record, {counters};
            mad.wide.u32 %mine, %thread, 4, %record;
            mov.u32 %t0, %smid;
            st.global.u32 [%record+{sm}], %t0;
            mov.u32 %start, %clock;
            iteration:
            .pragma \"nounroll\";
            mov.u32 %before, %clock;
            mad.lo.u32 %index, %before, %extra, %index;
            {hops}
            st.volatile.global.u32 [%mine], %index;
            mov.u32 %after, %clock;
            sub.u32 %after, %after, %before;
            st.global.u32 [%record+{head}], %after;
            add.s64 %record, %record, 4;
            sub.u32 %count, %count, 1;
            setp.ne.u32 %p, %count, 0;
            @%p bra iteration;
            mov.u32 %after, %clock;
            sub.u32 %after, %after, %start;
            @%leads st.global.u32 [%mine+{span}], %after;
            @%leads red.global.add.u32 [%output+4], 1;"
        )
    }
}
