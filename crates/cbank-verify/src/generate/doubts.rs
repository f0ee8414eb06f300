//! Statements whose moves pay only for some blocks, trip counts or data, so that the optimizer adds a test.
//!
//! Settings put the launches on both sides of each test. All of them work in a block of any shape.

use super::body::{Body, Writer, emit};
use super::element::Scalar;
use super::table::Table;

/// No row is longer, so the rows on either side of a table are within its reach.
const ROW_BYTES: u32 = 256;

impl<'a> Body<'a> {
    pub fn doubtful_statement(&mut self) {
        let statements: &[(u32, Writer<'a, ()>)] = &[
            (4, Self::row_of_the_block),
            (6, Self::row_of_the_data),
            (3, Self::run_of_loads),
            (3, Self::automaton),
            (5, Self::sweep_of_some_length),
            (3, Self::lookups_of_some_number),
        ];
        self.rng.weighted(statements)(self);
    }

    /// Writes `inside`, which is given the statement that takes in an element, with `PLACE` for that.
    fn accumulate(&mut self, table: &Table, inside: impl FnOnce(&mut Self, &str)) {
        let (field, scalar) = self.rng.pick(table.element.fields);
        // A kernel with other accesses has more to lose by a move.
        let weight = self
            .rng
            .pick(&["in[gid + (STEP & 63)]", "in[gid + (STEP & 63)]", "y"]);
        if scalar.is_integer() {
            return inside(
                self,
                &format!("h = h * 33 + (unsigned)PLACE{field} * {weight};"),
            );
        }
        let (sum, kind) = (
            self.fresh_name("v"),
            if scalar == Scalar::F32 {
                "float"
            } else {
                "double"
            },
        );
        let factor = format!("({kind})__uint_as_float({weight} >> 9 | 0x3f000000)");
        emit!(self, "{kind} {sum} = 0;");
        match self.rng.one_in(3) {
            true => inside(
                self,
                &format!("{sum} = add({sum}, mul(PLACE{field}, {factor}));"),
            ),
            false => inside(self, &format!("{sum} += PLACE{field} * {factor};")),
        }
        emit!(self, "h = settle(h, {sum});");
    }

    fn take_in(&mut self, statement: &str, place: &str, step: &str) {
        self.line(&statement.replace("PLACE", place).replace("STEP", step));
    }

    /// A loop whose counter takes each value from 0 to below `limit`, up or down.
    fn walk_below(&mut self, limit: &str, inside: impl FnOnce(&mut Self, &str)) {
        let i = self.fresh_name("i");
        let header = match self.rng.below(8) {
            0 => format!("int {i} = {limit} - 1; {i} >= 0; --{i}"),
            1 => format!("long long {i} = 0; {i} < {limit}; ++{i}"),
            2 => format!("unsigned {i} = 0; {i} != {limit}; ++{i}"),
            _ => format!("int {i} = 0; {i} < {limit}; ++{i}"),
        };
        if self.rng.one_in(2) {
            emit!(self, "#pragma unroll {}", self.rng.pick(&[1, 2, 4]));
        }
        self.block(&format!("for ({header})"), |body| inside(body, &i));
    }

    /// One of the long tables, and the elements in each of its rows.
    fn table_of_rows(&mut self) -> (&'a Table, u32) {
        let table = &self.tables[self.rng.below(2) as usize];
        let most = 1 << (ROW_BYTES / table.element.bytes()).ilog2();
        (table, self.rng.pick(&[8, 16, 32]).min(most))
    }

    /// Declares a pointer to a row.
    fn point_at(&mut self, table: &Table, row: &str, width: u32) -> String {
        let pointer = self.fresh_name("p");
        emit!(
            self,
            "const {}* {pointer} = {} + ({row}) * {width};",
            table.element.name,
            table.name
        );
        pointer
    }

    /// A row that nothing bounds. The lanes agree on it in some launches, and in some warps of others.
    fn unproved_row(&mut self, rows: u32) -> String {
        let (spread, strays) = (
            self.bounded_setting(0, 1),
            i64::from(!self.strays.is_empty()),
        );
        let first = self.bounded_setting(-strays, i64::from(rows) - 2 + strays);
        let lane = self.rng.pick(&["x", "x", "x & lin / 32", "(lin == 5)"]);
        let far = match strays == 1 && self.rng.one_in(3) {
            true => format!(" + (int)(y & {}) * {}", self.bounded_setting(0, 1), 1 << 17),
            false => String::new(),
        };
        format!("{first} + (int)({lane} & {spread}){far}")
    }

    fn row_of_the_block(&mut self) {
        let (table, width) = self.table_of_rows();
        let (axis, rows) = (self.rng.pick(&["y", "y", "z"]), table.len / width);
        // The block has up to four rows, so this goes one past the end.
        let first = if self.strays.is_empty() { 0 } else { rows - 3 };
        let row = self.point_at(table, &format!("{first} + threadIdx.{axis}"), width);
        let limit = self.bounded_setting(0, width.into());
        self.accumulate(table, |body, statement| {
            body.walk_below(&limit, |body, i| {
                body.take_in(statement, &format!("{row}[{i}]"), i)
            });
        });
    }

    fn row_of_the_data(&mut self) {
        let (table, width) = self.table_of_rows();
        let row = self.unproved_row(table.len / width);
        let (row, mask) = (self.point_at(table, &row, width), width - 1);
        let columns = [
            "STEP".to_owned(),
            format!("STEP & {mask}"),
            format!("STEP + 5 & {mask}"),
            format!("h & {mask}"),
            format!("(STEP & {}) * 2 + 1", mask / 2),
            format!("(unsigned)STEP * 0x9e3779b9u >> {}", 32 - width.ilog2()),
            format!("STEP + (h & {})", mask / 2),
            format!("{mask} - (STEP & {mask})"),
            format!("(STEP & 3) + (h & {})", mask / 2),
        ];
        let columns = Vec::from_iter((0..self.rng.within(1..=2)).map(|_| self.rng.pick(&columns)));
        let is_masked = !columns
            .iter()
            .any(|it| it == "STEP" || it.starts_with("STEP + ("));
        let limit = self.bounded_setting(0, if is_masked { 70 } else { i64::from(width / 2) });
        let is_conditional = self.rng.one_in(6);
        self.accumulate(table, |body, statement| {
            body.walk_below(&limit, |body, i| {
                if is_conditional {
                    emit!(body, "if (y >> ({i} & 15) & 1)");
                }
                for column in columns {
                    body.take_in(statement, &format!("{row}[{column}]"), i);
                }
            });
        });
    }

    fn run_of_loads(&mut self) {
        let (table, width) = self.table_of_rows();
        let row = self.unproved_row(table.len / width);
        let (row, count) = (
            self.point_at(table, &row, width),
            self.rng.within(4..=width),
        );
        self.accumulate(table, |body, statement| {
            for column in 0..count {
                body.take_in(statement, &format!("{row}[{column}]"), &column.to_string());
            }
        });
    }

    /// A serial job, such as a block of one thread would do.
    fn automaton(&mut self) {
        let table = &self.tables[0];
        let integers = table.element.fields.iter().filter(|it| it.1.is_integer());
        let (field, _) = self.rng.pick(&Vec::from_iter(integers));
        let (state, limit) = (self.fresh_name("v"), self.bounded_setting(0, 100));
        let (name, mask) = (&table.name, (1 << table.len.ilog2()) - 1);
        emit!(
            self,
            "unsigned {state} = x & {};",
            self.bounded_setting(0, 1)
        );
        self.walk_below(&limit, |body, i| {
            emit!(
                body,
                "{state} = {name}[{state} * 4 + ({i} & 3) & {mask}]{field};"
            );
            emit!(body, "h += {state};");
        });
    }

    fn sweep_of_some_length(&mut self) {
        let table = &self.tables[self.rng.pick(&[0, 1, 1])];
        let (name, past) = (&table.name, u32::from(!self.strays.is_empty()));
        let (most, form) = (i64::from(table.len + past), self.rng.below(6));
        self.accumulate(table, |body, statement| {
            let limit = match form {
                0 => {
                    let (outer, inner) = (
                        body.bounded_setting(0, 4),
                        body.bounded_setting(0, most / 4),
                    );
                    return body.walk_below(&outer, |body, row| {
                        body.walk_below(&inner, |body, i| {
                            body.take_in(statement, &format!("{name}[{row} * {inner} + {i}]"), i);
                        });
                    });
                }
                1 => format!("(int)({} / blockDim.y)", body.bounded_setting(0, most)),
                // No test at the kernel's start can know this one.
                2 | 3 => format!(
                    "(int)({} >> (in[blockIdx.x] & 1))",
                    body.bounded_setting(0, most)
                ),
                _ => body.bounded_setting(0, most),
            };
            body.walk_below(&limit, |body, i| {
                body.take_in(statement, &format!("{name}[{i}]"), i)
            });
        });
    }

    /// Only many of them repay a copy.
    fn lookups_of_some_number(&mut self) {
        let (table, limit) = (&self.tables[0], self.bounded_setting(0, 600));
        let shift = 32 - table.len.ilog2().min(self.rng.pick(&[6, 8, 10]));
        self.walk_below(&limit, |body, _| {
            body.mix_field(&format!("{}[h >> {shift}]", table.name), table.element);
        });
    }
}
