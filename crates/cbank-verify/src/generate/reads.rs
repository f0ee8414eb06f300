//! Statements that read a table, one for each way of forming the address.

use super::body::{Body, emit};
use super::element::{Element, FLOAT, FLOAT4, Scalar, UINT4, UNSIGNED};
use super::table::Table;
use super::value::Value;

impl<'a> Body<'a> {
    pub fn table(&mut self) -> &'a Table {
        &self.tables[self.rng.below(self.tables.len() as u32) as usize]
    }

    pub fn table_where(&mut self, wanted: impl Fn(&Table) -> bool) -> Option<&'a Table> {
        let tables: Vec<_> = self.tables.iter().filter(|table| wanted(table)).collect();
        (!tables.is_empty()).then(|| self.rng.pick(&tables))
    }

    /// A table that device functions can name too.
    pub fn symbol(&mut self) -> &'a Table {
        self.table_where(Table::is_symbol)
            .expect("the first table is a symbol")
    }

    /// A table and one of its fields, either an integer or a float of any width.
    pub fn field(&mut self, integer: bool) -> (&'a Table, &'static str) {
        let mut fields = Vec::new();
        for table in self.tables {
            let matching = table
                .element
                .fields
                .iter()
                .filter(|(_, scalar)| scalar.is_integer() == integer);
            fields.extend(matching.map(|&(field, _)| (table, field)));
        }
        self.rng.pick(&fields)
    }

    pub fn integer_read(&mut self) -> String {
        let (table, field) = self.field(true);
        format!("{}[{}]{field}", table.name, self.index(table.len))
    }

    /// Mixes one field of an element into the checksum.
    pub fn mix_field(&mut self, place: &str, element: Element) {
        let (field, _) = self.rng.pick(element.fields);
        emit!(self, "h = mix(h, {place}{field});");
    }

    /// Copies a whole element, which gives a vector load where its alignment allows.
    pub fn mix_element(&mut self, place: &str, element: Element) {
        let copy = self.fresh_name("e");
        emit!(self, "const {} {copy} = {place};", element.name);
        for (field, _) in element.fields {
            emit!(self, "h = mix(h, {copy}{field});");
        }
    }

    pub fn scalar_read(&mut self) {
        let table = self.table();
        let columns = self.rng.pick(&[2, 3, 4]);
        let index = match self.rng.below(6) {
            0 => self.rng.below(table.len).to_string(),
            1 => format!(
                "{} * {columns} + {}",
                self.index(table.len / columns),
                self.index(columns)
            ),
            _ => self.index(table.len),
        };
        self.mix_field(&format!("{}[{index}]", table.name), table.element);
    }

    pub fn element_read(&mut self) {
        let table = self.table();
        let index = self.index(table.len);
        self.mix_element(&format!("{}[{index}]", table.name), table.element);
    }

    /// Reads a table of scalars four at a time.
    pub fn vector_read(&mut self) {
        let suits = |table: &Table| table.aligned && [UNSIGNED, FLOAT].contains(&table.element);
        let Some(table) = self.table_where(suits) else {
            return self.element_read();
        };
        let vector = if table.element == FLOAT {
            FLOAT4
        } else {
            UINT4
        };
        let index = self.index(table.len / 4);
        self.mix_element(
            &format!("((const {}*){})[{index}]", vector.name, table.name),
            vector,
        );
    }

    pub fn negative_offset(&mut self) {
        let table = self.table();
        let (
            Table {
                name, len, element, ..
            },
            pointer,
        ) = (table, self.fresh_name("p"));
        let half = len / 2;
        if self.rng.one_in(2) {
            emit!(
                self,
                "const {}* {pointer} = {name} + 2 + {};",
                element.name,
                self.index(len - 2)
            );
            self.mix_field(&format!("{pointer}[-2]"), *element);
            self.mix_field(&format!("{pointer}[0]"), *element);
        } else {
            emit!(self, "const {}* {pointer} = {name} + {half};", element.name);
            let offset = match half {
                128.. => format!("(signed char){}", self.value().text),
                _ => format!("(int){} - {half}", self.index(*len)),
            };
            self.mix_field(&format!("{pointer}[{offset}]"), *element);
        }
    }

    /// An index that is out of range in some lanes, which a guard keeps from the read.
    pub fn guarded_read(&mut self) {
        let (
            Table {
                name, len, element, ..
            },
            index,
        ) = (self.table(), self.fresh_name("i"));
        let guard = if self.rng.one_in(2) {
            emit!(
                self,
                "const int {index} = (int){} - 2;",
                self.index(2 * len)
            );
            format!("if ({index} >= 0 && {index} < {len})")
        } else {
            // Far enough out to fault, should the read ever be hoisted.
            emit!(
                self,
                "const unsigned {index} = {} + (y & 0x50000000);",
                self.index(*len)
            );
            format!("if ({index} < {len})")
        };
        self.block(&guard, |body| {
            body.mix_field(&format!("{name}[{index}]"), *element)
        });
    }

    /// A pointer that holds one of two tables, or a table or the global input.
    pub fn chosen_pointer(&mut self) {
        let first = self.table();
        let twin =
            self.table_where(|table| table.element == first.element && table.name != first.name);
        let (second, second_len) = match twin {
            Some(table) => (table.name.clone(), table.len),
            None if first.element == UNSIGNED => ("in".to_owned(), self.launch.threads()),
            None => (format!("{} + 1", first.name), first.len - 1),
        };
        let (pointer, condition) = (self.fresh_name("p"), self.condition().text);
        let declaration = format!("const {}* {pointer}", first.element.name);
        if self.rng.one_in(2) {
            emit!(
                self,
                "{declaration} = ({condition}) ? {} : {second};",
                first.name
            );
        } else {
            emit!(self, "{declaration} = {};", first.name);
            self.block(&format!("if ({condition})"), |body| {
                body.scalar_read();
                emit!(body, "{pointer} = {second};");
            });
        }
        let index = self.index(first.len.min(second_len));
        self.mix_field(&format!("{pointer}[{index}]"), first.element);
    }

    /// A loop that steps a pointer, not an index.
    pub fn pointer_walk(&mut self) {
        let (
            Table {
                name, len, element, ..
            },
            pointer,
        ) = (self.table(), self.fresh_name("p"));
        let steps = self.launch.count;
        if *len <= steps {
            return self.element_read();
        }
        let start = self.index(len - steps);
        let header = format!(
            "for (const {} *{pointer} = {name} + {start}, *end = {pointer} + count; {pointer} != end; ++{pointer})",
            element.name
        );
        self.unroll_pragma();
        self.block(&header, |body| {
            body.mix_field(&format!("(*{pointer})"), *element)
        });
    }

    /// A predicated `ld.const` in inline assembly, with registers of its own in a nested scope.
    pub fn assembly_read(&mut self) {
        let Table {
            name, len, element, ..
        } = self.symbol();
        let (kind, stride) = (element.fields[0].1, element.bytes());
        let load = match kind {
            Scalar::I8 => "s8",
            Scalar::U8 => "u8",
            Scalar::I16 => "s16",
            Scalar::U16 => "u16",
            _ => "b32",
        };
        let (result, index) = (self.fresh_name("v"), self.index(len + len / 2));
        let (base, operand) = match self.rng.below(2) {
            0 => (name.as_str(), String::new()),
            _ => (
                "%2",
                format!(r#", "l"(__cvta_generic_to_constant({name}))"#),
            ),
        };
        emit!(self, "unsigned {result} = 0;");
        // Volatile, because the compiler cannot see that the assembly reads memory.
        emit!(
            self,
            r#"asm volatile("{{ .reg .pred inside; .reg .b64 at;\n\t""#
        );
        emit!(
            self,
            r#"    "setp.lt.u32 inside, %1, {len}; mov.u64 at, {base}; mad.wide.u32 at, %1, {stride}, at;\n\t""#
        );
        emit!(
            self,
            r#"    "@inside ld.const.{load} %0, [at]; }}" : "+r"({result}) : "r"({index}){operand});"#
        );
        emit!(self, "h = mix(h, {result});");
        self.scope.values.push(Value::any(result));
    }
}
