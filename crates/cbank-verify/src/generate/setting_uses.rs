//! Statements that let settings decide results, branches, trip counts, indices and what callees get.

use std::mem::{replace, take};

use super::body::{Body, Callee, FINISH, Scope, Writer, emit};
use super::number::{FLOATS, IN_REGISTERS, INT, LONG, Number, UINT, ULONG};
use super::settings::{Domain, Seat};
use super::stray_kind::Stray;
use super::value::Value;

/// No loop on a setting runs longer.
const MOST_TRIPS: u32 = 12;

impl<'a> Body<'a> {
    pub fn setting_statement(&mut self) {
        let nests = u32::from(self.scope.depth < 3 && self.scope.repeats < 32);
        let in_kernel = u32::from(self.callee.is_none());
        let shares = self.scope.together && !self.warps_may_be_split && self.has_room_to_exchange();
        let strays = [Stray::Far, Stray::Neighbour].map(|it| self.strays.contains(&it));
        let statements: &[(u32, Writer<'a, ()>)] = &[
            (8, Self::any_formula),
            (8, Self::integer_division),
            (8, Self::float_formula),
            (4, Self::float_idiom),
            (9, Self::single_instructions),
            (4, Self::float_pair),
            (3, Self::half_sum),
            (4 * nests, Self::branch_on_settings),
            (2 * nests, Self::switch_on_setting),
            (7 * nests, Self::loop_on_settings),
            (3 * nests, Self::float_recurrence),
            (4 * nests, Self::call_with_settings),
            (2, Self::settings_on_the_stack),
            (5, Self::index_by_settings),
            (5 * in_kernel * nests, Self::read_row),
            (2 * in_kernel * nests, Self::write_row),
            (12 * u32::from(strays.contains(&true)), Self::stray_setting),
            (3 * in_kernel * u32::from(shares), Self::setting_in_shared),
            (
                in_kernel * u32::from(self.scope.may_return),
                Self::return_past_the_end,
            ),
        ];
        self.rng.weighted(statements)(self);
    }

    /// A callee has none of the variables that the other statements need.
    fn inner_statement(&mut self) {
        match self.callee {
            Some(_) => self.setting_statement(),
            None => self.statement(),
        }
    }

    fn any_formula(&mut self) {
        let (number, depth) = (self.any_number(), self.rng.within(1..=2));
        emit!(self, "h = settle(h, {});", self.step(number, depth));
    }

    fn integer_division(&mut self) {
        let number = self.rng.weighted(IN_REGISTERS);
        let result = self.division(number, 1);
        emit!(self, "h = settle(h, {result});");
        // As a stencil finds its neighbours.
        if self.rng.one_in(4) {
            let (i, count) = (self.fresh_name("i"), self.bounded_setting(3, 9));
            let neighbour = format!("(unsigned){result} + {i}");
            let width = self.bounded_setting(1, 9);
            emit!(
                self,
                "for (int {i} = 1; {i} < {count}; ++{i}) h = mix(h, ({neighbour}) % {width});"
            );
        }
    }

    fn float_formula(&mut self) {
        let number = self.rng.weighted(FLOATS);
        let write = self.rng.pick(&[Self::float_sum, Self::float_function]);
        emit!(self, "h = settle(h, {});", write(self, number, 1));
    }

    /// ptxas has its own answer for an instruction with immediates. No later step can mask it here.
    fn single_instructions(&mut self) {
        for _ in 0..3 {
            let value = match self.rng.one_in(2) {
                true => {
                    let number = self.rng.weighted(FLOATS);
                    self.float_function(number, 0)
                }
                false => {
                    let number = self.rng.pick(IN_REGISTERS).1;
                    self.integer_instruction(number, 0)
                }
            };
            emit!(self, "h = settle(h, {value});");
        }
    }

    /// Clamps and thresholds, which ptxas rewrites for certain limits. One lane in four has a NaN.
    fn float_idiom(&mut self) {
        let number = self.rng.weighted(FLOATS);
        let value = format!(
            "y & 3 ? {} : __uint_as_float(x | 0x7fc00000)",
            self.varying(number)
        );
        let value = self.named(number, &value);
        let [low, high] = [(); 2].map(|()| self.setting(number, Domain::Any));
        // Most edges are zeros, and few are ones.
        let high = if self.rng.one_in(2) {
            format!("({low} + 1)")
        } else {
            high
        };
        let suffix = if number.bits == 32 { "f" } else { "" };
        for _ in 0..2 {
            let idiom = self.rng.pick(&[
                "__nv_fmaxS(__nv_fminS(X, H), L)",
                "__nv_fminS(__nv_fmaxS(X, L), H)",
                "(X < H ? X : H) > L ? (X < H ? X : H) : L",
                "__nv_fabsS(X) >= L",
                "-__nv_fabsS(X) <= H",
                "X * X < L",
                "X > L ? X : L",
            ]);
            let idiom = idiom.replace('S', suffix).replace('X', &value);
            emit!(
                self,
                "h = settle(h, {});",
                idiom.replace('L', &low).replace('H', &high)
            );
        }
    }

    /// It leaves a value behind, which may be a product for a later sum.
    fn branch_on_settings(&mut self) {
        let (number, merged, is_uniform) =
            (self.any_number(), self.fresh_name("v"), self.rng.one_in(2));
        let condition = match is_uniform {
            true => self.uniform_comparison(),
            false => self.comparison(1),
        };
        emit!(
            self,
            "{} {merged} = {};",
            number.name,
            self.formula(number, 1)
        );
        let arms = [format!("if ({condition})"), "else".to_owned()];
        for header in &arms[..self.rng.within(1..=2) as usize] {
            self.block(header, |body| {
                body.scope.together &= is_uniform;
                body.inner_statement();
                emit!(body, "{merged} = {};", body.formula(number, 1));
            });
        }
        emit!(self, "h = settle(h, {merged} + {});", self.varying(number));
    }

    fn switch_on_setting(&mut self) {
        let cases = self.rng.pick(&[3, 4, 9]);
        let (setting, lane) = (
            self.bounded_setting(-1, cases),
            self.rng.pick(&["", "", " + (x & 1)"]),
        );
        self.block(&format!("switch ({setting}{lane})"), |body| {
            for case in 0..cases {
                body.block(&format!("case {case}:"), |body| {
                    let number = body.any_number();
                    emit!(
                        body,
                        "h = settle(h + {case}, {});",
                        body.formula(number, u32::from(cases < 5))
                    );
                    if !body.rng.one_in(4) {
                        body.line("break;");
                    }
                });
            }
        });
    }

    /// Writes a loop of at most [`MOST_TRIPS`] iterations, whose counter is never negative.
    pub fn setting_loop(&mut self, inside: impl FnOnce(&mut Self)) {
        let (i, kind) = (
            self.fresh_name("i"),
            self.rng.pick(&[INT, INT, INT, UINT, LONG, ULONG]).name,
        );
        let (most, form) = (
            i64::from(self.rng.pick(&[3, 5, MOST_TRIPS])),
            self.rng.below(9),
        );
        let limit = self.bounded_setting(if kind.starts_with('u') { 0 } else { -1 }, most);
        let (header, is_uniform) = match form {
            0 => (format!("{i} = {limit}; {i} > 0; --{i}"), true),
            1 => (
                format!(
                    "{i} = {}; {i} <= {limit}; ++{i}",
                    self.bounded_setting(1, 4)
                ),
                true,
            ),
            2 => (
                format!(
                    "{i} = 0; {i} < {limit}; {i} += {}",
                    self.bounded_setting(1, 5)
                ),
                true,
            ),
            3 => (
                format!(
                    "{i} = threadIdx.x; {i} < {limit} * (int)blockDim.x - ({limit} > 3); {i} += blockDim.x"
                ),
                false,
            ),
            4 => (format!("{i} = blockDim.x / 2; {i} > 0; {i} >>= 1"), true),
            5 => (format!("{i} = x & 3; {i} < {limit}; ++{i}"), false),
            _ => (format!("{i} = 0; {i} < {limit}; ++{i}"), true),
        };
        self.unroll_pragma();
        self.block(&format!("for ({kind} {header})"), |body| {
            body.scope
                .counters
                .push(Value::any(format!("(unsigned){i}")));
            body.scope.repeats *= MOST_TRIPS;
            body.scope.together &= is_uniform && body.rng.one_in(2);
            body.scope.may_return &= !body.scope.together;
            if !body.scope.together && body.rng.one_in(4) {
                let (condition, exit) = (body.comparison(0), body.rng.pick(&["break", "continue"]));
                emit!(body, "if ({condition}) {exit};");
            }
            inside(body);
        });
    }

    fn loop_on_settings(&mut self) {
        self.setting_loop(Self::inner_statement);
    }

    /// Unrolling brings a product and the next iteration's sum together.
    fn float_recurrence(&mut self) {
        let number = self.rng.weighted(FLOATS);
        let (sum, product) = (self.fresh_name("v"), self.fresh_name("m"));
        let [first, second] = [(); 2].map(|()| self.formula(number, 0));
        emit!(
            self,
            "{} {sum} = {first}, {product} = mul({second}, ({0})unit);",
            number.name
        );
        self.setting_loop(|body| {
            let (a, b) = (body.formula(number, 1), body.varying(number));
            match body.rng.below(4) {
                0 => emit!(
                    body,
                    "{sum} = add({sum}, {product}); {product} = mul({a}, {b});"
                ),
                1 => emit!(body, "{sum} = add(mul({sum}, {a}), {product});"),
                2 => emit!(body, "{sum} += {a} * {b};"),
                _ => emit!(body, "{product} *= {a}; {sum} += {product};"),
            }
        });
        emit!(self, "h = settle(h, add({sum}, {product}));");
    }

    fn call_with_settings(&mut self) {
        let sees_fields = self.callee.as_ref().is_none_or(|it| it.has_fields);
        let has_fields = sees_fields
            && self.settings.all.iter().any(|it| it.seat == Seat::Field)
            && self.rng.one_in(3);
        let scope = Scope {
            together: false,
            depth: self.scope.depth + 1,
            repeats: self.scope.repeats,
            ..Scope::outermost()
        };
        let callee = Callee {
            has_fields,
            parameters: Vec::new(),
        };
        let (text, scope) = (take(&mut self.text), replace(&mut self.scope, scope));
        let caller = self.callee.replace(callee);
        self.setting_statement();
        let callee = replace(&mut self.callee, caller).expect("it was just set");
        let inside = replace(&mut self.text, text);
        self.scope = scope;

        let mut parameters = "unsigned h, unsigned x, unsigned y, float unit".to_owned();
        for (position, (number, _)) in callee.parameters.iter().enumerate() {
            parameters += &format!(", {} a{position}", number.name);
        }
        if has_fields {
            let passing = self.rng.pick(&["", "", "const&"]);
            parameters += &format!(", {}_Fields {passing} fields", self.kernel);
        }
        let function = self.function(
            "unsigned",
            &parameters,
            &format!("{}  return h;", inside.trim_start()),
        );
        for _ in 0..self.rng.within(1..=2) {
            let mut arguments = "h, x, y, unit".to_owned();
            for &(number, domain) in &callee.parameters {
                let argument = match domain == Domain::Any && number.bits > 8 && self.rng.one_in(3)
                {
                    // As an integer, 0.5 is a literal 0, and NVVM drops the body of a callee that divides by it.
                    true => self.formula(number, 0).replace(")0.5)", ")1.5)"),
                    false => self.setting(number, domain),
                };
                arguments += &format!(", {argument}");
            }
            emit!(
                self,
                "h = {function}({arguments}{});",
                if has_fields { ", fields" } else { "" }
            );
        }
    }

    /// Divides by a value that came back through memory.
    fn divide_by(&mut self, number: Number, divisor: &str) {
        emit!(self, "h = settle(h, {} / {divisor});", self.varying(number));
    }

    fn settings_on_the_stack(&mut self) {
        let (number, array) = (self.any_number(), self.fresh_name("r"));
        let values = [(); 4].map(|()| self.foldable(number)).join(", ");
        emit!(self, "{} {array}[] = {{{values}}};", number.name);
        if self.rng.one_in(2) {
            emit!(
                self,
                "{array}[{}] = {};",
                self.bounded_setting(0, 3),
                self.varying(number)
            );
        }
        let (index, lane) = (self.bounded_setting(0, 3), self.rng.pick(&["", " ^ x & 1"]));
        self.divide_by(number, &format!("{array}[{index}{lane}]"));
    }

    fn setting_in_shared(&mut self) {
        let (number, cell) = (
            self.any_number(),
            self.fresh_name(&format!("{}_s", self.kernel)),
        );
        emit!(self, "__shared__ {} {cell};", number.name);
        self.static_shared_words += 4;
        emit!(self, "if (lin == 0) {cell} = {};", self.foldable(number));
        self.line("__syncthreads();");
        self.divide_by(number, &cell);
        self.line("__syncthreads();");
    }

    /// Folding makes such an index a constant, or proves it to be in range.
    fn index_by_settings(&mut self) {
        let table = self.symbol();
        let (len, lane) = (
            i64::from(table.len),
            self.rng.pick(&["x", "h", "threadIdx.x"]),
        );
        let index = match self.rng.below(5) {
            0 => self.bounded_setting(0, len - 1),
            1 => format!("{lane} % {}", self.bounded_setting(1, len)),
            2 => format!("{lane} & {}", self.bounded_setting(0, len - 1)),
            3 => format!(
                "{} * 4 + ({lane} & 3)",
                self.bounded_setting(0, len / 4 - 1)
            ),
            _ => Value::any(self.formula(UINT, 1)).below(table.len),
        };
        self.read_place(&format!("{}[{index}]", table.name), table);
    }

    /// A read that folding puts at a known place outside its table.
    fn stray_setting(&mut self) {
        let table = self.symbol();
        let (len, reach) = (i64::from(table.len), i64::from(table.reach()));
        let index = match self.rng.below(3) {
            0 => self.bounded_setting(-reach, 1),
            1 => self.bounded_setting(len - 2, len + reach - 2),
            _ => format!(
                "{} * {}",
                self.bounded_setting(-2, 2),
                1 << self.rng.within(17..=24)
            ),
        };
        let lane = self.rng.pick(&["", " + (int)(x & 1)"]);
        self.read_place(&format!("{}[{index}{lane}]", table.name), table);
    }

    fn return_past_the_end(&mut self) {
        let index = self.rng.pick(&["gid", "threadIdx.x"]);
        let end = self.bounded_setting(0, 2 * i64::from(self.launch.block_threads()));
        emit!(self, "if ({index} >= {end}) {{ {FINISH} return; }}");
        self.warps_may_be_split = true;
    }
}
