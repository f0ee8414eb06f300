//! Loops whose bounds alone take an index past an end of its table, or just up to it.

use super::body::{Body, emit};
use super::table::Table;

/// The indices that a loop's counter takes: `trips` of them, `step` apart.
#[derive(Clone, Copy)]
struct Walk {
    first: i64,
    step: i64,
    trips: i64,
}

impl Walk {
    fn last(self) -> i64 {
        self.first + self.step * (self.trips - 1)
    }
}

impl Body<'_> {
    pub fn overrun(&mut self) {
        let table = self.stray_table();
        // A loop that ends exactly at the end shows that a proof is not off by one the other way.
        let most = table.reach() / 2;
        let past = self.rng.pick(&[0, 1, 1, 1, 2, most]);
        self.walk(table, past, Self::literal_or_hidden);
    }

    pub fn bounded_only_at_run_time(&mut self, table: &Table) {
        self.walk(table, 0, |body, limit| body.hidden(limit));
    }

    /// Reads `past` elements beyond one end. `limit` writes the number that the loop ends at.
    fn walk(&mut self, table: &Table, past: u32, limit: fn(&mut Self, i64) -> String) {
        let Table { name, element, .. } = table;
        // Each lane adds an offset of its own, from 0 to `spread`.
        let spread = self
            .rng
            .pick(&[0, 1, 3, 3, 7, 31])
            .min((1 << table.len.ilog2()) - 1);
        let lane = format!("(int)({} & {spread})", self.rng.pick(&["lin", "x"]));
        let highest = i64::from(table.len - 1 - spread);
        let stride = i64::from(self.rng.pick(&[1u32, 1, 1, 2, 3, 5]));
        let most_trips = match self.scope.repeats {
            1 => self.rng.pick(&[5, 24, 100, 2000]),
            _ => self.rng.pick(&[3, 5]),
        };
        let past = i64::from(past);
        let trips = ((highest + past) / stride + 1).min(most_trips);
        let (step, last) = match self.rng.one_in(3) {
            true => (-stride, -past),
            false => (stride, highest + past),
        };
        let walk = Walk {
            first: last - step * (trips - 1),
            step,
            trips,
        };

        let (i, first) = (self.fresh_name("i"), walk.first);
        let (strict, or_equal) = if step > 0 { ("<", "<=") } else { (">", ">=") };
        let (comparison, end) = self.rng.pick(&[
            (strict, walk.last() + step.signum()),
            (strict, walk.last() + step),
            (or_equal, walk.last()),
            ("!=", walk.last() + step),
        ]);
        let read = |body: &mut Self, index: &str| {
            body.mix_field(&format!("{name}[{lane} + {index}]"), *element)
        };
        match self.rng.below(7) {
            0 | 1 if trips >= 4 => {
                // The two counters add up to the walk's last step.
                let (inner, j) = (i64::from(self.rng.within(1..=3)), self.fresh_name("i"));
                let (outer, inner) = (limit(self, trips - inner), limit(self, inner + 1));
                self.loop_of(&format!("int {i} = 0; {i} < {outer}; ++{i}"), |body| {
                    body.loop_of(&format!("int {j} = 0; {j} < {inner}; ++{j}"), |body| {
                        read(body, &format!("{first} + {step} * ({i} + {j})"));
                    });
                });
            }
            2 if table.is_symbol() => {
                let (start, end) = (format!("{name} + {lane}"), limit(self, end));
                let header = format!(
                    "const {}* {i} = {start} + {first}; {i} {comparison} {start} + {end}; {i} += {step}",
                    element.name
                );
                self.loop_of(&header, |body| body.mix_field(&format!("(*{i})"), *element));
            }
            // The test comes after the read, so it bounds only the next round's index.
            3 => {
                let end = limit(self, walk.last());
                self.loop_of(&format!("int {i} = {first};; {i} += {step}"), |body| {
                    read(body, &i);
                    emit!(body, "if (!({i} {strict} {end})) break;");
                });
            }
            // Below zero, an unsigned counter wraps, and so does the address.
            4 => {
                let end = limit(self, walk.last() + step);
                let header =
                    format!("unsigned {i} = {first}; {i} != (unsigned){end}; {i} += {step}");
                self.loop_of(&header, |body| read(body, &i));
            }
            _ => {
                let header = format!(
                    "int {i} = {first}; {i} {comparison} {}; {i} += {step}",
                    limit(self, end)
                );
                self.loop_of(&header, |body| read(body, &i));
            }
        }
    }

    /// A loop that may be long, so its unrolling is held down.
    pub fn loop_of(&mut self, header: &str, inside: impl FnOnce(&mut Self)) {
        emit!(self, "#pragma unroll {}", self.rng.pick(&[1, 1, 1, 2, 4]));
        self.block(&format!("for ({header})"), inside);
    }
}
