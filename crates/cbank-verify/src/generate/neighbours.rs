//! Statements with several related reads, which the optimizer may serve together.

use super::body::{Body, emit};

impl Body<'_> {
    /// Neighbouring elements in any order, some left out, from a base that is aligned or not.
    pub fn neighbouring_reads(&mut self) {
        let table = self.table();
        let stride = self.rng.pick(&[2, 3, 4, 4, 8]).min(table.len / 2);
        let skipped = self.rng.below(stride);
        let (pointer, row) = (self.fresh_name("p"), self.index(table.len / stride - 1));
        let (element, name) = (table.element, &table.name);
        emit!(
            self,
            "const {}* {pointer} = {name} + {skipped} + {row} * {stride};",
            element.name
        );
        let first = self.rng.below(stride);
        for column in (0..stride).map(|it| (it + first) % stride) {
            if !self.rng.one_in(8) {
                self.mix_element(&format!("{pointer}[{column}]"), element);
            }
        }
    }

    /// Indices that are bit fields of one word, into a part of a table.
    pub fn field_reads(&mut self) {
        let (table, word) = (self.table(), self.fresh_name("w"));
        let kind = self.rng.pick(&[
            "unsigned",
            "unsigned",
            "int",
            "unsigned short",
            "unsigned long long",
        ]);
        emit!(
            self,
            "const {kind} {word} = ({kind})h * 0x9e3779b97f4a7c15ull >> 7;"
        );
        let bits = self.rng.within(1..=table.len.ilog2().min(10));
        let start = self.rng.below(table.len - (1 << bits) + 1);
        for _ in 0..self.rng.within(1..=4) {
            let shift = match self.rng.one_in(2) {
                true => 8 * self.rng.below(4),
                false => self.rng.below(32),
            };
            let mut field = format!("{word} >> {shift}");
            if self.rng.one_in(6) {
                field = format!("__byte_perm({word}, 0, {:#x})", 0x4440 + shift / 8);
            }
            let mask = ((1 << bits) - 1) & !self.rng.pick(&[0, 0, 0, 1, 2]);
            let place = format!("{}[{start} + ({field} & {mask})]", table.name);
            self.mix_field(&place, table.element);
        }
    }

    /// Each byte of a word through a row of its own, in an order that shows which result is which.
    pub fn sliced_reads(&mut self) {
        let table = self.slices.expect("it is chosen only with slices");
        let word = self.fresh_name("w");
        emit!(self, "const unsigned {word} = h ^ x;");
        // Most use one pairing of rows and bytes, and the rest must be right beside those.
        let turn = self.rng.pick(&[1, 1, 1, 1, 2]);
        let (first, start) = (self.rng.below(4), table.len % 256 / 4 * 4);
        for row in (0..self.rng.pick(&[4, 4, 4, 5, 3])).map(|it| (it + first) % 4) {
            let (offset, shift) = (start + 256 * row, 8 * ((row + turn) % 4));
            emit!(
                self,
                "h = mix(h, {}[{offset} + ({word} >> {shift} & 255)]);",
                table.name
            );
        }
    }
}
