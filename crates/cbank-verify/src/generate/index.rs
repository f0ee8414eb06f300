//! Index expressions and conditions, with every way that lanes can agree or differ.

use super::body::{Body, Writer, emit};
use super::value::Value;

pub(super) struct Condition {
    pub text: String,
    /// Whether it is the same for all of a block's threads.
    pub block_uniform: bool,
}

impl Body<'_> {
    /// An index from 0 to below `len`.
    pub fn index(&mut self, len: u32) -> String {
        let value = self.value();
        if value.max >= len && value.max < 2 * len && self.rng.one_in(2) {
            return format!("least((int){}, {})", value.text, len - 1);
        }
        value.below(len)
    }

    pub fn value(&mut self) -> Value {
        let Value { text, max } = self.term();
        match self.rng.below(8) {
            0 | 1 => {
                let (other, stride) = (self.term(), self.rng.pick(&[1, 1, 3, 4, 16]));
                let max = max.saturating_mul(stride).saturating_add(other.max);
                Value::new(format!("({text} * {stride}u + {})", other.text), max)
            }
            2 => {
                let offset = self.rng.within(1..=9);
                Value::new(format!("({text} + {offset}u)"), max.saturating_add(offset))
            }
            _ => Value { text, max },
        }
    }

    fn term(&mut self) -> Value {
        let has = |values: &[Value]| u32::from(!values.is_empty());
        let kinds: &[(u32, Writer<Value>)] = &[
            (6, Self::often_uniform),
            (3, Self::few_valued),
            (6, Self::per_lane),
            (8 * has(&self.scope.counters), |body| {
                body.rng.pick(&body.scope.counters)
            }),
            (6 * has(&self.scope.values), |body| {
                body.rng.pick(&body.scope.values)
            }),
        ];
        self.rng.weighted(kinds)(self)
    }

    /// The same in all of a warp's lanes, at least in blocks of the usual shapes.
    pub fn often_uniform(&mut self) -> Value {
        let [x, y, z] = self.launch.block.map(|extent| extent - 1);
        let last_warp = (self.launch.block_threads() - 1) / 32;
        // Real programs do not index by a dimension that their block lacks.
        let (text, max) = self.rng.weighted(&[
            (3, ("blockIdx.x", self.launch.blocks - 1)),
            (2, ("key", u32::MAX)),
            (1, ("(key >> 24)", 255)),
            (2, ("count", self.launch.count)),
            (1, ("in[blockIdx.x]", u32::MAX)),
            (2 * u32::from(x >= 32), ("(threadIdx.x >> 5)", x / 32)),
            (u32::from(x >= 32), ("(threadIdx.x / warpSize)", x / 32)),
            (2, ("(lin / 32)", last_warp)),
            (1, ("(gid / 32)", (self.launch.threads() - 1) / 32)),
            (4 * u32::from(y > 0), ("threadIdx.y", y)),
            (4 * u32::from(z > 0), ("threadIdx.z", z)),
        ]);
        Value::new(text, max)
    }

    fn few_valued(&mut self) -> Value {
        let (text, max) = self.rng.pick(&[
            ("(threadIdx.x >> 4)", (self.launch.block[0] - 1) >> 4),
            ("(threadIdx.x & 3)", 3),
            ("(lin % 3)", 2),
            ("(lin % 32 / 8)", 3),
            ("(x & 1)", 1),
            ("(y >> 29)", 7),
            ("(h & 15)", 15),
        ]);
        Value::new(text, max)
    }

    pub fn per_lane(&mut self) -> Value {
        let (text, max) = self.rng.pick(&[
            ("x", u32::MAX),
            ("h", u32::MAX),
            ("(h >> 24)", 255),
            ("(y >> 8 & 255)", 255),
            ("(int)(unit * 126)", 63),
            ("threadIdx.x", self.launch.block[0] - 1),
            ("(lin & 31)", 31),
            ("gid", self.launch.threads() - 1),
        ]);
        Value::new(text, max)
    }

    pub fn condition(&mut self) -> Condition {
        let bit = 1u32 << self.rng.below(8);
        let (text, block_uniform) = match self.rng.below(9) {
            0 => (format!("key & {bit}"), true),
            1 => ("blockIdx.x & 1".to_owned(), true),
            2 => ("count + blockIdx.x > 6".to_owned(), true),
            3 => ("lin / 32 % 2 == 0".to_owned(), false),
            4 => (
                format!("lin < {}", self.rng.within(1..=self.launch.block_threads())),
                false,
            ),
            5 => (format!("x & {bit}"), false),
            6 => (format!("h & {bit}"), false),
            7 => ("unit < 0.3f".to_owned(), false),
            _ => (format!("{} & 1", self.term().text), false),
        };
        Condition {
            text,
            block_uniform,
        }
    }

    /// Declares a variable that later indices may use.
    pub fn define(&mut self, value: Value) {
        let name = self.fresh_name("v");
        emit!(self, "const unsigned {name} = {};", value.text);
        self.index_by(Value::new(name, value.max));
    }

    /// Reads a table at a variable, and offers the variable to later indices.
    pub fn index_by(&mut self, variable: Value) {
        let table = self.table();
        let (field, _) = self.rng.pick(table.element.fields);
        let index = variable.clone().below(table.len);
        emit!(self, "h = mix(h, {}[{index}]{field});", table.name);
        self.scope.values.push(variable);
    }

    /// An index that comes out of a table or of inline assembly.
    pub fn computed_index(&mut self) {
        if self.rng.one_in(2) {
            let read = self.integer_read();
            return self.define(Value::any(format!("(unsigned){read}")));
        }
        let name = self.fresh_name("v");
        emit!(self, "unsigned {name};");
        let max = if self.rng.one_in(3) {
            emit!(self, r#"asm("mov.u32 %0, %%laneid;" : "=r"({name}));"#);
            31
        } else {
            let (source, width) = (self.value().text, self.rng.within(2..=7));
            emit!(
                self,
                r#"asm("bfe.u32 %0, %1, 1, {width};" : "=r"({name}) : "r"({source}));"#
            );
            (1 << width) - 1
        };
        self.index_by(Value::new(name, max));
    }
}
