//! Stack copies of by-value parameters and of `__constant__` objects.

use super::array::Array;
use super::body::{Body, emit};
use super::off_bank_kind::Home;

impl Body<'_> {
    pub fn stack_copy(&mut self) {
        let own = self.off_bank();
        let (originals, is_parameter) = (own.originals(), own.kind.home == Home::ParameterCopy);
        let [first, second] = originals
            .each_ref()
            .map(|it| Array::inside(it, own.element, own.len));
        // The compiler makes the copy of a parameter by itself.
        let copy = match is_parameter && self.rng.one_in(2) {
            true => first.clone(),
            false => self.copy_of(&first, &second),
        };
        let other = match self.rng.below(4) {
            0 => self.copy_of(&first, &second),
            1 => self.copy_of(&second, &first),
            2 => first.clone(),
            _ => second,
        };
        if let Some(write) = own.kind.write {
            // A copy also has to keep its values when its original changes.
            let written = if is_parameter && self.rng.one_in(4) {
                &first
            } else {
                &copy
            };
            self.write_array(written, write);
            self.read_every_element(&copy);
            if copy.text != first.text {
                self.read_every_element(&first);
            }
        }
        for _ in 0..self.rng.pick(&[1, 1, 2]) {
            self.read_array(&copy, &other, 4);
        }
    }

    /// A copy of the whole struct, of a part of its array, in another order, or with some of `other` in it.
    fn copy_of(&mut self, original: &Array, other: &Array) -> Array {
        let (
            Array {
                text, element, len, ..
            },
            name,
        ) = (original, self.fresh_name("c"));
        let (holder, whole) = (
            self.off_bank().holder(),
            Array::inside(&name, *element, *len),
        );
        let [source, other_source] =
            [original, other].map(|it| it.holder.as_ref().expect("an original is a struct"));
        let start = self.rng.below((len - 3).min(len / 2));
        let part = Array::new(&name, *element, len - start - self.rng.below(2));
        let declare_part = format!("{} {name}[{}];", element.name, part.len);
        match self.rng.below(12) {
            0..6 => emit!(self, "{holder} {name} = {source};"),
            6 => {
                let condition = self.condition().text;
                emit!(self, "{holder} {name} = {source};");
                emit!(self, "if ({condition}) {name} = {other_source};");
            }
            7 => {
                emit!(self, "{holder} {name} = {source};");
                emit!(self, "{name}.values[{start}] = {}[{start}];", other.text);
            }
            8 => {
                self.line(&declare_part);
                emit!(
                    self,
                    "__builtin_memcpy({name}, {text} + {start}, sizeof {name});"
                );
                return part;
            }
            choice => {
                let index = match choice {
                    9 => format!("{} - j", len - 1),
                    _ => format!("{start} + j"),
                };
                self.line(&declare_part);
                self.for_each_index(part.len, &format!("{name}[j] = {text}[{index}];"));
                return part;
            }
        }
        whole
    }
}
