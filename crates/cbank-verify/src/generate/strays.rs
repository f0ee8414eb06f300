//! Reads that C++ calls undefined and the bank serves all the same.
//!
//! What such a read hits has to be the same in every build, so it goes to one of three places:
//!
//! - *wrapped*: a multiple of 4 GB away, which is the table itself, since addresses have 32 bits;
//! - *near*: within [`Table::reach`] of the table, where there are only other tables;
//! - *far*: well past all that the bank holds, or below it, which gives 0.
//!
//! Only a near read works through a generic pointer too, and no parameter is read far. A stray value
//! goes only into the checksum, by its bits.

use super::body::{Body, Writer, emit};
use super::stray_kind::Stray;
use super::table::Table;

impl<'a> Body<'a> {
    pub fn stray_statement(&mut self) {
        let write: Writer<'a, ()> = match self.rng.pick(self.strays) {
            Stray::Wrapped => Self::wrapped_read,
            Stray::Far => Self::far_read,
            Stray::Neighbour => Self::neighbour_read,
            Stray::Overrun => Self::overrun,
            Stray::Chase => Self::straying_chase,
            Stray::NearMiss => Self::near_miss,
            Stray::Unbounded => Self::unbounded_read,
            Stray::View => Self::view_read,
        };
        write(self);
    }

    /// A symbol, or the parameter that lies between two others.
    pub fn stray_table(&mut self) -> &'a Table {
        match self.rng.one_in(4) {
            true => self.window,
            false => self.symbol(),
        }
    }

    /// An `int` with this value, which the compiler cannot see.
    pub fn hidden(&self, value: i64) -> String {
        format!(
            "(int)(key - {}u)",
            self.launch.key.wrapping_sub(value as u32)
        )
    }

    /// An `int` with this value, hidden or not.
    pub fn literal_or_hidden(&mut self, value: i64) -> String {
        match self.rng.one_in(2) {
            true => self.hidden(value),
            false => format!("({value})"),
        }
    }

    /// An unsigned 0 or 1 that is not known before the launch.
    fn random_bit(&mut self) -> String {
        let word = self.rng.pick(&["x", "x", "y", "h", "key"]);
        format!("({word} >> {} & 1)", self.rng.below(32))
    }

    /// Mixes a field of an element, or all of it, into the checksum.
    pub fn read_place(&mut self, place: &str, table: &Table) {
        match self.rng.one_in(4) {
            true => self.mix_element(place, table.element),
            false => self.mix_field(place, table.element),
        }
    }

    /// Reads so that the compiler still knows the address to be the bank's. `index` is given the
    /// length of the shortest table that may be read.
    fn read_from_bank(&mut self, table: &'a Table, index: impl FnOnce(&mut Self, u32) -> String) {
        let Table { name, element, .. } = table;
        let twin =
            self.table_where(|it| it.is_symbol() && it.element == *element && it.name != *name);
        match (self.rng.below(7), twin) {
            (0 | 1, Some(twin)) if table.is_symbol() => {
                let (condition, index) =
                    (self.condition().text, index(self, table.len.min(twin.len)));
                let place = format!("(({condition}) ? {name} : {})[{index}]", twin.name);
                self.read_place(&place, table);
            }
            (2, _) if table.is_symbol() => {
                let (field, _) = self.rng.pick(element.fields);
                let body = format!("return mix(h, {name}[i]{field});");
                let function = self.function("unsigned", "unsigned h, long long i", &body);
                emit!(self, "h = {function}(h, {});", index(self, table.len));
            }
            // Where every caller passes a symbol, the compiler reads the bank in the callee too.
            (3 | 4, _) if table.is_symbol() => {
                let function = self.function_of_pointer(*element, "long long");
                let tables = [Some(table), twin];
                let len = tables
                    .iter()
                    .flatten()
                    .fold(table.len, |len, it| len.min(it.len));
                let index = index(self, len);
                for Table { name, .. } in tables.into_iter().flatten() {
                    emit!(self, "h = {function}(h, {name}, {index});");
                }
            }
            _ => {
                let place = format!("{name}[{}]", index(self, table.len));
                self.read_place(&place, table);
            }
        }
    }

    fn wrapped_read(&mut self) {
        let table = self.stray_table();
        let Table {
            name, len, element, ..
        } = table;
        let (size, centre) = (element.bytes(), self.rng.within(1..=len - 1));
        // The fewest elements that make a multiple of 4 GB are `1 << shift`.
        let shift = 32 - size.trailing_zeros();
        match self.rng.below(6) {
            0 | 1 => {
                let place = format!(
                    "({name} + {centre})[(unsigned){} - {centre}u]",
                    self.index(*len)
                );
                self.read_place(&place, table);
            }
            2 => {
                let offset = format!("((unsigned){} - {centre}u) * {size}u", self.index(*len));
                let place = format!(
                    "(*(const {}*)((const char*)({name} + {centre}) + {offset}))",
                    element.name
                );
                self.read_place(&place, table);
            }
            form => self.read_from_bank(table, |body, len| {
                let (index, bit) = (body.index(len), body.random_bit());
                match form {
                    3 if shift < 32 => format!("x % {len} + {}u", 1u32 << shift),
                    4 if shift < 32 => {
                        let kind = body.rng.pick(&["int", "unsigned"]);
                        format!(
                            "({kind})({index} + ({} << {shift}))",
                            body.rng.pick(&[&bit, "y"])
                        )
                    }
                    _ => format!(
                        "{index} {} ((long long){bit} << {shift})",
                        body.rng.pick(&["+", "-"])
                    ),
                }
            }),
        }
    }

    fn far_read(&mut self) {
        let table = self.symbol();
        let size = table.element.bytes();
        self.read_from_bank(table, |body, len| {
            let (index, bit) = (body.index(len), body.random_bit());
            // From twice the bank's size to 1 GB. A power of two is what a short address would lose.
            let bytes = 1u32 << body.rng.within(17..=30);
            let far = bytes / size;
            match body.rng.below(7) {
                0 | 1 => format!("{index} + {bit} * {far}"),
                2 | 3 => format!("(int){index} - (int){bit} * {far}"),
                4 => format!("{index} + {bit} * (PAST_THE_CONTENTS / {size})"),
                // Bit 18 of the offset is set and bit 17 is not, so no table's own offset can undo it.
                5 if size.is_power_of_two() => {
                    format!("x & ~{}u | {}u", (1 << 17) / size, (1 << 18) / size)
                }
                _ => format!("(int)(x % {len}) {} {far}", body.rng.pick(&["+", "-"])),
            }
        });
    }

    /// An `int` that is near one end of a table of this length, or both, and can pass it.
    fn near_index(&mut self, len: u32, reach: u32) -> String {
        let reach = self.rng.pick(&[1, 2, reach / 2, reach]);
        let (first, count) = match self.rng.below(5) {
            0 => (-i64::from(reach), reach + 2),
            1 => (i64::from(len) - 2, reach + 2),
            2 => (-i64::from(reach), reach + len),
            3 => (0, len + reach),
            _ => (-i64::from(reach), len + 2 * reach),
        };
        let index = match self.rng.one_in(2) {
            true => self.index(count),
            false => format!("(y % {count})"),
        };
        format!("(int){index} + {}", self.literal_or_hidden(first))
    }

    fn neighbour_read(&mut self) {
        let table = self.stray_table();
        let Table {
            name, len, element, ..
        } = table;
        let reach = table.reach();
        match self.rng.below(6) {
            // Adjacent reads, which could be merged into one that straddles an end.
            0 => {
                let (row, width) = (self.fresh_name("i"), self.rng.pick(&[2, 4]));
                let index = self.near_index(len / width, reach / width - 1);
                emit!(self, "const int {row} = {index};");
                for column in 0..width {
                    self.mix_element(&format!("{name}[{row} * {width} + {column}]"), *element);
                }
            }
            1 if table.is_symbol() => {
                let past = self.rng.below(reach);
                let index = self
                    .rng
                    .pick(&[i64::from(len + past), -1 - i64::from(past)]);
                self.read_place(&format!("{name}[{index}]"), table);
            }
            _ => self.read_from_bank(table, |body, len| body.near_index(len, reach)),
        }
    }

    fn near_miss(&mut self) {
        let (table, i) = (self.stray_table(), self.fresh_name("i"));
        let Table {
            name, len, element, ..
        } = table;
        // From -2 to 1, and from 2 below the length to 1 above.
        let edge = format!(
            "(int)(y >> {} & 3) - 2 + (int){} * {len}",
            self.rng.below(30),
            self.random_bit()
        );
        let edge = format!("{edge} + {}", self.literal_or_hidden(0));
        let inside = self.index(*len);
        let (bit, condition) = (self.random_bit(), self.condition().text);
        let may_be_far = u32::from(table.is_symbol());
        let may_be_huge = u32::from(table.is_symbol() || element.bytes().is_multiple_of(2));
        let (edge, limit) = (edge.as_str(), self.literal_or_hidden(i64::from(len + 1)));
        let top_bit = format!("{inside} | {bit} << 31");
        let high_half = format!("{inside} + ({bit} << 20)");
        let high_word = format!("{inside} + ((long long){bit} << 32)");
        // The weight, then the variable's type and value, the comparison, and the index.
        let (kind, value, guard, index) = self.rng.weighted(&[
            (3, ("int", edge, "I < LEN", "I")),
            (1, ("int", edge, "I >= 0", "I")),
            (3, ("int", edge, "(unsigned)I <= LEN", "I")),
            (2, ("int", edge, "I >= 0 && I <= LEN", "I")),
            (1, ("int", edge, "I >= -1 && I < LEN", "I")),
            (2, ("int", edge, "(unsigned)I < LEN", "I + 1")),
            (2, ("int", edge, "I >= 0 && I < LEN", "I - 1")),
            (2, ("int", edge, "(unsigned)I < LIMIT", "I")),
            (1, ("int", edge, "(unsigned)I >= LEN", "I")),
            (1, ("int", edge, "I != LEN && I != -1", "I")),
            (2, ("int", edge, "(unsigned)I < LEN || (OTHER)", "I")),
            (1, ("int", edge, "(unsigned)(I + 1) < LEN", "I")),
            (1, ("int", edge, "I >= 0", "least(I, LEN)")),
            (1, ("int", edge, "true", "least(I, LEN - 1)")),
            (1, ("int", edge, "true", "I % LEN")),
            (3 * may_be_huge, ("unsigned", &top_bit, "(int)I < LEN", "I")),
            (
                may_be_far,
                ("unsigned", &high_half, "(unsigned short)I < LEN", "I"),
            ),
            (1, ("long long", &high_word, "(unsigned)I < LEN", "I")),
        ]);
        let fill = |text: &str| {
            let text = text
                .replace("LIMIT", "{limit}")
                .replace('I', &i)
                .replace("LEN", &len.to_string());
            text.replace("{limit}", &limit).replace("OTHER", &condition)
        };
        emit!(self, "const {kind} {i} = {value};");
        self.block(&format!("if ({})", fill(guard)), |body| {
            body.read_place(&format!("{name}[{}]", fill(index)), table);
        });
    }

    fn unbounded_read(&mut self) {
        let table = self.stray_table();
        match self.rng.below(4) {
            0 => self.chase(),
            1 => self.bounded_only_at_run_time(table),
            _ => self.read_from_bank(table, |body, len| {
                let (index, zero) = (body.index(len), body.hidden(0));
                match body.rng.below(3) {
                    0 => format!("{index} + {zero}"),
                    1 => format!("{index} ^ y * {zero}"),
                    _ => format!("x % (unsigned){}", body.hidden(len.into())),
                }
            }),
        }
    }

    /// The bank is read at most 8 bytes at a time, so each such piece is aligned, and no more.
    fn view_read(&mut self) {
        let table = self.stray_table();
        let view = self.rng.weighted(super::element::VIEWS);
        let (size, piece) = (view.bytes(), view.bytes().min(8));
        let skew = table
            .skew
            .expect("beside views, every table has a known place");
        let first = skew.next_multiple_of(piece) - skew;
        let room = table.bytes() - size - first;
        let skipped = piece * self.rng.below(2).min(room / piece);
        let stride = self.rng.pick(&[size, size, piece]);
        let index = self.index((room - skipped) / stride + 1);
        let start = format!("(const char*){} + {}", table.name, first + skipped);
        let place = format!("*(const {}*)({start} + {index} * {stride})", view.name);
        self.mix_element(&place, view);
    }
}
