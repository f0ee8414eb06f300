//! Tables of literals on the stack: how they are filled, and where they are declared.

use super::array::Array;
use super::body::{Body, Writer, emit};
use super::element::{Element, UINT4, UNSIGNED, WITH_FLOAT, WITH_INTEGER};
use super::off_bank_kind::Write;

/// Each scalar costs a store, and the compiler some time.
const MOST_SCALARS: u32 = 160;

impl<'a> Body<'a> {
    pub fn stack_table(&mut self) {
        let places: &[(u32, Writer<'a, ()>)] = &[
            (4, Self::own_table),
            (2, |body| body.short_loop(Self::own_table)),
            (2, |body| body.under_a_condition(Self::own_table)),
            (4, Self::table_in_function),
            (6, Self::tables_in_one_frame),
            (2, Self::table_filled_in_branches),
        ];
        self.rng.weighted(places)(self);
    }

    fn under_a_condition(&mut self, inside: impl FnOnce(&mut Self)) {
        let header = format!("if ({})", self.condition().text);
        self.block(&header, inside);
    }

    /// The one that the kernel's kind speaks of.
    fn own_table(&mut self) {
        let own = self.off_bank();
        self.declare_and_use(own.element, own.len, own.kind.write);
    }

    fn declare_and_use(&mut self, element: Element, len: u32, write: Option<Write>) {
        let len = len.min(MOST_SCALARS / element.fields.len() as u32);
        let literals = element.random_literals(len, &mut self.rng);
        let table = self.filled_table(element, len, &literals, write.is_none());
        // The compiler drops this one unless a read needs a second table.
        let twin = Array::new(self.fresh_name("t"), element, len);
        let literals = match self.rng.one_in(2) {
            true => literals,
            false => element.random_literals(len, &mut self.rng),
        };
        emit!(
            self,
            "{} {}[{len}] = {{{literals}}};",
            element.name,
            twin.text
        );
        self.use_table(&table, &twin, write);
    }

    fn use_table(&mut self, table: &Array, other: &Array, write: Option<Write>) {
        if let Some(write) = write {
            self.write_array(table, write);
            self.read_every_element(table);
        }
        self.read_array(table, other, 1);
    }

    /// Declares a table. Most ways to fill it use the literals.
    fn filled_table(
        &mut self,
        element: Element,
        len: u32,
        literals: &str,
        may_be_const: bool,
    ) -> Array {
        let (kind, name) = (element.name, self.fresh_name("t"));
        let alignment = self.rng.pick(&["", "", "__align__(16) "]);
        let qualifier = if may_be_const && self.rng.one_in(2) {
            "const "
        } else {
            ""
        };
        let mut table = Array::new(&name, element, len);
        let declaration = format!("{alignment}{qualifier}{kind} {name}");
        match self.rng.below(12) {
            0..5 => emit!(self, "{declaration}[{len}] = {{{literals}}};"),
            // The rest is zeros.
            5 => {
                let few = element.random_literals(3, &mut self.rng);
                emit!(self, "{declaration}[{len}] = {{{few}}};");
            }
            6 => {
                let scalars = self.rng.within(260..=340);
                table.len = scalars / element.fields.len() as u32;
                let many = element.random_literals(table.len, &mut self.rng);
                emit!(self, "{declaration}[{}] = {{{many}}};", table.len);
            }
            7 | 8 => {
                emit!(
                    self,
                    "static const {alignment}{kind} {name}_source[{len}] = {{{literals}}};"
                );
                emit!(self, "{alignment}{kind} {name}[{len}];");
                match self.rng.one_in(2) {
                    true => emit!(
                        self,
                        "__builtin_memcpy({name}, {name}_source, sizeof {name});"
                    ),
                    false => self.for_each_index(len, &format!("{name}[j] = {name}_source[j];")),
                }
            }
            9 => self.declare_and_fill_by_vectors(&table),
            _ => {
                emit!(self, "{alignment}{kind} {name}[{len}];");
                self.fill_by_assignments(&table);
            }
        }
        table
    }

    /// A loop over `j` that the compiler either unrolls whole or leaves alone.
    pub fn for_each_index(&mut self, len: u32, statement: &str) {
        let unroll = self.rng.pick(&["unroll", "unroll", "unroll 1"]);
        emit!(
            self,
            "_Pragma(\"{unroll}\") for (unsigned j = 0; j < {len}; ++j) {{ {statement} }}"
        );
    }

    fn declare_and_fill_by_vectors(&mut self, table: &Array) {
        let (Array { text, element, .. }, vectors) = (table, table.bytes().div_ceil(16));
        let room = (16 * vectors).div_ceil(element.bytes());
        emit!(self, "__align__(16) {} {text}[{room}];", element.name);
        for offset in (0..16 * vectors).step_by(16) {
            let words = UINT4.random_literals(1, &mut self.rng);
            emit!(
                self,
                "{{ const uint4 words{{{words}}}; __builtin_memcpy((char*){text} + {offset}, &words, 16); }}"
            );
        }
    }

    /// From the last element to the first, or by a formula.
    fn fill_by_assignments(&mut self, table: &Array) {
        let Array {
            text, element, len, ..
        } = table;
        if self.rng.one_in(3) {
            let assign = |(field, _): &(&str, _)| {
                format!("{text}[j]{field} = (j * {}u >> 7) + 1; ", self.rng.word())
            };
            let statement = String::from_iter(element.fields.iter().map(assign));
            return self.for_each_index(*len, &statement);
        }
        for index in (0..*len).rev() {
            for (field, scalar) in element.fields {
                emit!(
                    self,
                    "{text}[{index}]{field} = {};",
                    scalar.random_literal(&mut self.rng)
                );
            }
        }
    }

    fn call_with_state(&mut self, function: &str) {
        let call = |body: &mut Self| emit!(body, "h = {function}(STATE);");
        match self.rng.below(5) {
            0 => self.under_a_condition(call),
            1 => self.short_loop(call),
            _ => call(self),
        }
    }

    fn table_in_function(&mut self) {
        let inlining = self
            .rng
            .pick(&["__forceinline__", "__forceinline__", "__noinline__"]);
        let function = self.function_of_state(inlining, Self::own_table);
        for _ in 0..self.rng.within(1..=3) {
            self.call_with_state(&function);
        }
    }

    /// Inlined calls that follow one another, so the compiler gives their arrays the same slot.
    fn tables_in_one_frame(&mut self) {
        let mut functions = vec![self.function_of_state("__forceinline__", Self::own_table)];
        for _ in 0..self.rng.within(1..=2) {
            let other = self.rng.pick::<Writer<'a, ()>>(&[
                Self::other_table,
                Self::other_table,
                Self::working_array,
            ]);
            let function = self.function_of_state("__forceinline__", other);
            functions.insert(self.rng.below(2) as usize, function);
        }
        if self.rng.one_in(2) {
            functions.push(functions[0].clone());
        }
        for function in functions {
            self.call_with_state(&function);
        }
    }

    /// Half of them have the size and the type of the kernel's own table.
    fn other_table(&mut self) {
        let own = self.off_bank();
        let elements = self.rng.pick(&[WITH_INTEGER, WITH_FLOAT]);
        let other = (self.rng.weighted(elements), self.rng.within(8..=32));
        let (element, len) = self.rng.pick(&[(own.element, own.len), other]);
        self.declare_and_use(element, len, None);
    }

    /// An array of values that differ from thread to thread.
    fn working_array(&mut self) {
        let array = Array::new(self.fresh_name("w"), UNSIGNED, self.rng.within(8..=40));
        emit!(self, "unsigned {}[{}];", array.text, array.len);
        self.for_each_index(array.len, &format!("{}[j] = h * (j + 3) ^ y;", array.text));
        self.read_every_element(&array);
    }

    /// Each arm has its own literals, or a single arm fills it and the same threads read it later.
    fn table_filled_in_branches(&mut self) {
        let own = self.off_bank();
        let len = own.len.min(48 / own.element.fields.len() as u32);
        let table = Array::new(self.fresh_name("t"), own.element, len);
        let (choice, condition) = (self.fresh_name("c"), self.condition().text);
        emit!(self, "{} {}[{len}];", own.element.name, table.text);
        emit!(self, "const bool {choice} = {condition};");
        let header = format!("if ({choice})");
        self.block(&header, |body| body.fill_by_assignments(&table));
        let use_it = |body: &mut Self| body.use_table(&table, &table, own.kind.write);
        if self.rng.one_in(2) {
            self.block("else", |body| body.fill_by_assignments(&table));
            use_it(self);
        } else {
            self.scalar_read();
            self.block(&header, use_it);
        }
    }
}
