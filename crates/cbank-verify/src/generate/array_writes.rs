//! Writes to an array outside the bank that an analysis could miss.

use super::array::Array;
use super::body::{Body, emit};
use super::off_bank_kind::Write;

impl Body<'_> {
    /// For a write through the host's pointer, `array` is that pointer.
    pub fn write_array(&mut self, array: &Array, write: Write) {
        match write {
            Write::RareBranch => {
                let thread = self.rng.below(self.launch.threads());
                let condition = self
                    .rng
                    .pick(&[format!("gid == {thread}"), "(y & 7) == 3".to_owned()]);
                self.block(&format!("if ({condition})"), |body| {
                    body.store_literal(array)
                });
            }
            Write::Callee => self.write_in_callee(array),
            Write::StoredPointer => self.write_through_stored_pointer(array),
            Write::Atomic => self.write_through_exchanged_pointer(array),
            Write::Overwrite => self.overwrite(array),
            Write::Memcpy => self.copy_over(array),
            Write::RunTimeIndex => self.store_at_any_index(array),
            Write::HostArgument | Write::HostStruct | Write::HostBuffer => match self.rng.one_in(4)
            {
                true => self.write_in_callee(array),
                false => self.store_at_any_index(array),
            },
        }
    }

    /// By itself, this looks like a part of a table's initialiser.
    pub fn store_literal(&mut self, array: &Array) {
        let (field, scalar) = self.rng.pick(array.element.fields);
        let (index, literal) = (
            self.rng.below(array.len),
            scalar.random_literal(&mut self.rng),
        );
        emit!(self, "{}[{index}]{field} = {literal};", array.text);
    }

    fn store_at_any_index(&mut self, array: &Array) {
        let (field, scalar) = self.rng.pick(array.element.fields);
        let values = [scalar.random_literal(&mut self.rng), "y".to_owned()];
        let (index, value) = (self.index(array.len), self.rng.pick(&values));
        emit!(self, "{}[{index}]{field} = {value};", array.text);
    }

    fn write_in_callee(&mut self, array: &Array) {
        let (element, (field, _)) = (array.element.name, self.rng.pick(array.element.fields));
        // It is not the type that makes data read-only.
        let parameters = format!("const {element}* table, int i, unsigned value");
        let condition = self.rng.pick(&["", "if (value & 3) "]);
        let body = format!("{condition}const_cast<{element}*>(table)[i]{field} = value;");
        let mut function = self.function("void", &parameters, &body);
        if self.rng.one_in(3) {
            let body = format!("{function}(table + i, 0, value + 1);");
            function = self.function("void", &parameters, &body);
        }
        emit!(
            self,
            "{function}({}, {}, y);",
            array.text,
            self.index(array.len)
        );
    }

    fn write_through_stored_pointer(&mut self, array: &Array) {
        let (
            Array {
                text, element, len, ..
            },
            name,
        ) = (array, self.fresh_name("p"));
        let pointer = format!("{}*", element.name);
        match self.rng.below(4) {
            0 => emit!(self, "{pointer} volatile {name} = {text};"),
            1 => {
                let function =
                    self.function(&pointer, &format!("{pointer} p, int i"), "return p + i;");
                emit!(
                    self,
                    "{pointer} {name} = {function}({text}, {});",
                    self.hidden(0)
                );
            }
            2 => {
                let parameters = format!("{pointer}* slot, {pointer} p");
                let function = self.function("void", &parameters, "*slot = p;");
                emit!(self, "{pointer} {name};");
                emit!(self, "{function}(&{name}, {text});");
            }
            _ => emit!(
                self,
                "{pointer} {name} = ({pointer})((unsigned long long)({text} + 0) ^ {});",
                self.hidden(0)
            ),
        }
        let alias = Array::new(name, *element, *len);
        match self.rng.one_in(2) {
            true => self.store_literal(&alias),
            false => self.store_at_any_index(&alias),
        }
    }

    /// The pointer goes through the thread's own output, which gets its results later.
    fn write_through_exchanged_pointer(&mut self, array: &Array) {
        let (
            Array {
                text, element, len, ..
            },
            name,
        ) = (array, self.fresh_name("p"));
        let exchange = "atomicExch((unsigned long long*)(out + gid), (unsigned long long)";
        emit!(self, "{exchange}({text} + 0));");
        emit!(self, "auto* {name} = ({}*){exchange}0);", element.name);
        self.line(r#"asm volatile("" ::: "memory");"#);
        self.store_at_any_index(&Array::new(name, *element, *len));
    }

    fn overwrite(&mut self, array: &Array) {
        let read_then_write = |body: &mut Self| {
            body.read_at_indices(array);
            if body.rng.one_in(3) {
                let (byte, value) = (body.rng.below(array.bytes()), body.rng.below(256));
                return emit!(body, "((unsigned char*){})[{byte}] = {value};", array.text);
            }
            for _ in 0..body.rng.within(1..=3) {
                body.store_literal(array);
            }
        };
        match self.rng.one_in(3) {
            true => self.short_loop(read_then_write),
            false => read_then_write(self),
        }
    }

    /// At most 8 bytes, which is what a thread has of the input.
    fn copy_over(&mut self, array: &Array) {
        let start = self.rng.below(array.bytes() - 7);
        let target = format!("(char*){} + {start}", array.text);
        let bytes = self.rng.pick(&["3", "8", "count - 1"]);
        match self.rng.one_in(4) {
            true => emit!(self, "__builtin_memset({target}, 90, {bytes});"),
            false => emit!(self, "__builtin_memcpy({target}, in + 2 * gid, {bytes});"),
        }
    }
}
