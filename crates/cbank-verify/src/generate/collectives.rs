//! Statements that every thread of the block must reach: barriers, shuffles and votes.

use super::body::{Body, emit};
use super::value::Value;

/// The 48 KB that a block gets without asking for more.
const SHARED_WORDS: u32 = 12 * 1024;

impl Body<'_> {
    /// Passes checksums between threads through static or dynamic shared memory.
    pub fn exchange_through_shared(&mut self) {
        let (threads, buffer) = (
            self.launch.block_threads(),
            self.fresh_name(&format!("{}_s", self.kernel)),
        );
        let mut words = threads;
        if self.rng.one_in(3) {
            emit!(self, "extern __shared__ unsigned {buffer}[];");
            self.dynamic_shared_bytes = 4 * threads;
        } else {
            // Nearly all of the 48 KB that a kernel may declare, which leaves little for staging.
            let fills_shared = self.static_shared_words == 0
                && self.dynamic_shared_bytes == 0
                && self.rng.one_in(6);
            if fills_shared {
                words = SHARED_WORDS - self.rng.pick(&[0, 16, 300]);
            }
            emit!(self, "__shared__ unsigned {buffer}[{words}];");
            self.static_shared_words += words;
        }
        let first = words - threads;
        emit!(self, "{buffer}[{first} + lin] = h;");
        self.line("__syncthreads();");
        let source = self
            .rng
            .pick(&["0", "threads - 1 - lin", "(lin + 33) % threads", "lin / 32"]);
        self.define(Value::any(format!("{buffer}[{first} + {source}]")));
        self.line("__syncthreads();");
    }

    /// Whether one more exchange is sure to fit in shared memory.
    pub fn has_room_to_exchange(&self) -> bool {
        self.static_shared_words + self.dynamic_shared_bytes / 4 + self.launch.block_threads()
            <= SHARED_WORDS
    }

    pub fn warp_collective(&mut self) {
        let threads = self.launch.block_threads();
        let whole_warps = threads.is_multiple_of(32);
        let mask = match whole_warps {
            true => "0xffffffff".to_owned(),
            false => format!(
                "lin < {} ? 0xffffffff : {:#x}",
                threads / 32 * 32,
                (1u32 << (threads % 32)) - 1
            ),
        };
        let (Value { text, max }, condition) = (self.per_lane(), self.condition().text);
        // Only lane 0 is sure to exist in a partial warp.
        let value = match self.rng.below(if whole_warps { 7 } else { 4 }) {
            0 => Value::new(format!("__shfl_sync({mask}, {text}, 0)"), max),
            1 => Value::new(format!("__popc(__ballot_sync({mask}, {condition}))"), 32),
            2 => Value::new(format!("(__any_sync({mask}, {condition}) != 0)"), 1),
            3 => Value::new(format!("__syncthreads_count({condition})"), threads),
            4 => Value::new(format!("__shfl_xor_sync({mask}, {text}, 5)"), max),
            5 => Value::new(format!("__shfl_sync({mask}, {text}, 0, 8)"), max),
            _ => Value::new(
                format!("__shfl_sync({mask}, {text}, {})", self.index(32)),
                max,
            ),
        };
        self.define(value);
    }
}
