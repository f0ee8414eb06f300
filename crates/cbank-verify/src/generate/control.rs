//! Branches, loops and early returns.

use super::body::{Body, FINISH, emit};
use super::floats::Accumulator;
use super::table::Table;
use super::value::Value;

impl Body<'_> {
    /// A branch that leaves a value behind for later indices.
    pub fn branch(&mut self) {
        let (merged, condition) = (self.fresh_name("v"), self.condition());
        let initial = self.often_uniform();
        let mut max = initial.max;
        emit!(self, "unsigned {merged} = {};", initial.text);
        let arms = [format!("if ({})", condition.text), "else".to_owned()];
        for header in &arms[..self.rng.within(1..=2) as usize] {
            self.block(header, |body| {
                body.scope.together &= condition.block_uniform;
                body.statement();
                let value = if body.rng.one_in(4) {
                    body.value()
                } else {
                    body.often_uniform()
                };
                max = max.max(value.max);
                emit!(body, "{merged} = {};", value.text);
            });
        }
        self.index_by(Value::new(merged, max));
    }

    /// Unrolling is mostly held down, because it is what makes a kernel slow to compile.
    pub fn unroll_pragma(&mut self) {
        match self.rng.below(8) {
            0 => {}
            1 | 2 => self.line("#pragma unroll 2"),
            _ => self.line("#pragma unroll 1"),
        }
    }

    /// A loop from 0 to below `limit`, which is the same for the whole block and at most `trips`.
    fn counted_loop(&mut self, limit: &str, trips: u32, inside: impl FnOnce(&mut Self, Value)) {
        let name = self.fresh_name("i");
        self.block(
            &format!("for (int {name} = 0; {name} < {limit}; ++{name})"),
            |body| {
                let counter = Value::new(name, trips - 1);
                body.scope.counters.push(counter.clone());
                body.scope.repeats *= trips;
                body.scope.together &= body.rng.one_in(2);
                body.scope.may_return &= !body.scope.together;
                inside(body, counter);
            },
        );
    }

    pub fn short_loop(&mut self, inside: impl FnOnce(&mut Self)) {
        let trips = self.rng.within(2..=5);
        let (limit, trips) = self.rng.pick(&[
            (trips.to_string(), trips),
            ("count".to_owned(), self.launch.count),
            ("blockIdx.x + 2".to_owned(), self.launch.blocks + 1),
        ]);
        self.unroll_pragma();
        self.counted_loop(&limit, trips, |body, _| inside(body));
    }

    pub fn uniform_loop(&mut self) {
        self.short_loop(|body| {
            for _ in 0..body.rng.within(1..=2) {
                body.statement();
            }
        });
    }

    /// A loop that lanes leave at different times, each with its own last count.
    pub fn divergent_loop(&mut self) {
        const TRIPS: u32 = 7;
        let counter = self.fresh_name("i");
        let (start, limit, exit) = match self.rng.below(4) {
            0 => ("0", self.per_lane().below(TRIPS + 1), None),
            1 => ("lin % 4", TRIPS.to_string(), None),
            2 => ("0", TRIPS.to_string(), Some("break")),
            _ => ("0", TRIPS.to_string(), Some("continue")),
        };
        emit!(self, "unsigned {counter} = {start};");
        self.unroll_pragma();
        self.block(
            &format!("for (; {counter} < {limit}; ++{counter})"),
            |body| {
                body.scope.counters.push(Value::new(&counter, TRIPS - 1));
                body.scope.repeats *= TRIPS;
                body.scope.together = false;
                if let Some(exit) = exit {
                    emit!(body, "if ((x >> 2 * {counter} & 3) == 0) {exit};");
                }
                body.statement();
            },
        );
        self.index_by(Value::new(counter, TRIPS));
    }

    /// Enough per-lane reads that staging their table pays.
    pub fn heavy_loop(&mut self) {
        let (limit, trips) = self.rng.pick(&[
            ("rounds", self.launch.rounds),
            ("64", 64),
            ("256", 256),
            ("1000", 1000),
        ]);
        emit!(self, "#pragma unroll {}", self.rng.pick(&[1, 1, 2]));
        self.counted_loop(limit, trips, |body, _| {
            for _ in 0..body.rng.within(1..=2) {
                let table = body.table();
                let index = Value::any(body.rng.pick(&["h", "(h >> 9)"])).below(table.len);
                body.mix_field(&format!("{}[{index}]", table.name), table.element);
            }
            if body.rng.one_in(2) {
                body.statement();
            }
        });
    }

    /// All lanes walk a table together, with little work between reads.
    pub fn sweep(&mut self) {
        let Some(Table {
            name, len, element, ..
        }) = self.table_where(|table| table.bytes() >= 1024)
        else {
            return self.uniform_loop();
        };
        let limit = if self.rng.one_in(2) {
            len.to_string()
        } else {
            format!("{len} - count")
        };
        let (field, scalar) = self.rng.pick(element.fields);
        let Accumulator { name: sum, kind } = self.accumulator();
        emit!(self, "#pragma unroll {}", self.rng.pick(&[1, 4, 8]));
        self.counted_loop(&limit, *len, |body, counter| {
            let read = format!("{name}[{}]{field}", counter.text);
            if scalar.is_integer() {
                emit!(body, "h = h * 33 + (unsigned){read};");
            } else if body.rng.one_in(2) {
                emit!(body, "{sum} += {read} * unit;");
            } else {
                emit!(
                    body,
                    "{sum} = add({sum}, mul(({kind}){read}, ({kind})unit));"
                );
            }
        });
    }

    /// Keeps enough values alive that a few more registers would cost occupancy or block size.
    pub fn many_registers(&mut self) {
        let (live, array) = (self.rng.pick(&[18, 22, 34, 48, 54]), self.fresh_name("r"));
        let each = format!("_Pragma(\"unroll\") for (int j = 0; j < {live}; ++j)");
        emit!(self, "unsigned {array}[{live}];");
        emit!(self, "{each} {array}[j] = x * (j + 3) ^ y;");
        self.line("#pragma unroll 1");
        self.counted_loop("count", self.launch.count, |body, _| {
            body.element_read();
            body.scalar_read();
            emit!(
                body,
                "{each} {array}[j] = {array}[j] * h + {array}[(j + 1) % {live}];"
            );
        });
        emit!(self, "{each} h = h * 33 + {array}[j];");
    }

    pub fn early_return(&mut self) {
        let past_the_end = format!("gid >= {}", self.launch.threads() - 5);
        let condition = self.rng.pick(&[
            &past_the_end,
            "lin == 0",
            "(h & 7) == 0",
            "blockIdx.x == 1",
            "lin / 32 == 1",
        ]);
        emit!(self, "if ({condition}) {{ {FINISH} return; }}");
        self.warps_may_be_split = true;
    }
}
