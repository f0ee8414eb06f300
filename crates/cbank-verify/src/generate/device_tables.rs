//! `__device__` and `static const` tables.
//!
//! In a kernel that writes its table, each block keeps to a part of its own, and a barrier stands on
//! either side of the write.

use super::array::Array;
use super::body::{Body, emit};
use super::off_bank::Declared;
use super::off_bank_kind::Write;

impl Body<'_> {
    /// All of a block's threads must get here together.
    pub fn device_table(&mut self) {
        let own = self.off_bank();
        let table = self.own_part(&own.device_table());
        // The host's pointer leads to the table in one launch at least, and otherwise to zeros.
        let given = self.through_the_host("given");
        if let Some(write) = own.kind.write {
            if self.rng.one_in(2) {
                self.read_device_table(&table);
            }
            self.line("__syncthreads();");
            self.write_device_table(&table, write);
            self.line("__syncthreads();");
            self.read_every_element(&table);
        }
        self.read_device_table(&table);
        if self.rng.one_in(2) {
            self.read_array(&table, &given, 1);
        }
    }

    /// What this block may use of the table that starts at `start`.
    fn own_part(&self, start: &str) -> Array {
        let own = self.off_bank();
        if own.kind.write.is_none() {
            return Array::new(start, own.element, own.len);
        }
        let len = own.len / self.launch.blocks;
        match self.launch.blocks {
            1 => Array::new(start, own.element, len),
            _ => Array::new(format!("({start} + blockIdx.x * {len})"), own.element, len),
        }
    }

    fn through_the_host(&self, pointer: &str) -> Array {
        self.own_part(&format!("({pointer} - {})", self.off_bank().pointed_index))
    }

    /// Often enough that staging pays: in the kernel, or in a function that names the table itself.
    fn read_device_table(&mut self, table: &Array) {
        let Array {
            text, element, len, ..
        } = table;
        if self.off_bank().declared == Declared::Common {
            return self.heavy_rounds(*len, |body, index| {
                emit!(
                    body,
                    "h = common_device_read(h, {text} - common_table + {index});"
                );
            });
        }
        match self.rng.below(5) {
            0 => {
                let function =
                    self.function_of_state("__noinline__", |body| body.read_in_heavy_loop(table));
                emit!(self, "h = {function}(STATE);");
            }
            1 => {
                let body = format!(
                    "return mix(h, {text}[i]{});",
                    self.rng.pick(element.fields).0
                );
                let function = self.function("unsigned", "unsigned h, unsigned i", &body);
                self.heavy_rounds(*len, |body, index| {
                    emit!(body, "h = {function}(h, {index});")
                });
            }
            _ => self.read_in_heavy_loop(table),
        }
    }

    fn write_device_table(&mut self, table: &Array, write: Write) {
        let own = self.off_bank();
        let target = match write {
            Write::Atomic => {
                // Every thread takes part. The order of these changes nothing.
                let atomic = self.rng.pick(&["atomicAdd", "atomicXor", "atomicMax"]);
                return emit!(
                    self,
                    "{atomic}({} + {}, y);",
                    table.text,
                    self.index(table.len)
                );
            }
            Write::StoredPointer if self.rng.one_in(3) => {
                let (pointer, start) = (format!("{}_pointer", self.kernel), own.device_table());
                self.functions +=
                    &format!("__device__ {}* {pointer} = {start};\n", own.element.name);
                self.own_part(&pointer)
            }
            Write::HostArgument => self.through_the_host("given"),
            Write::HostStruct => self.through_the_host("box.pointer"),
            Write::HostBuffer => self.through_the_host("buffer[1]"),
            _ => table.clone(),
        };
        let header = format!(
            "if (lin == {})",
            self.rng.below(self.launch.block_threads())
        );
        self.block(&header, |body| match write {
            Write::RareBranch => {
                body.block("if (blockIdx.x == 0)", |body| body.store_literal(&target))
            }
            _ => body.write_array(&target, write),
        });
    }
}
