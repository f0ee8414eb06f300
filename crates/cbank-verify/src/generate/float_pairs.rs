//! Pairs of floating-point instructions that ptxas merges into code with another result, if it sees the one
//! feed the other. A setting decides whether it can.

use super::body::{Body, emit};
use super::number::{DOUBLE, Number, SINGLE};
use super::settings::Domain;

impl Body<'_> {
    pub fn float_pair(&mut self) {
        let (number, first, second) = match self.rng.below(8) {
            0..=2 => (SINGLE, self.inverse_or_power(), self.division_or_scaling()),
            3 | 4 => (SINGLE, self.bounded_function(), self.threshold()),
            form => {
                let number = if form == 5 { DOUBLE } else { SINGLE };
                let [a, b] = self
                    .rng
                    .pick(&[[("min", 1), ("max", 0)], [("max", 0), ("min", 1)]]);
                (number, self.limit(number, a), self.limit(number, b))
            }
        };
        let input = format!(
            "y & 7 ? {} : __uint_as_float(x | 0x7f800000)",
            self.varying(number)
        );
        let (input, value) = (self.named(number, &input), self.fresh_name("v"));
        let [first, second] = [first.replace('@', &input), second.replace('@', &value)];
        emit!(self, "{} {value} = {first};", number.name);
        self.come_between(number, &value, &first);
        emit!(self, "h = settle(h, {second});");
    }

    fn come_between(&mut self, number: Number, value: &str, first: &str) {
        let branch = format!("if ({})", self.uniform_comparison());
        match self.rng.below(8) {
            0 => emit!(self, "h = settle(h, {value});"),
            1 => emit!(self, "{value} = -{value};"),
            2 => emit!(self, "{branch} {value} = {};", self.varying(number)),
            3 => emit!(self, "{branch} h = settle(h, {value});"),
            4 => self.block(&branch, |body| {
                emit!(body, "{value} = {};", body.step(number, 0));
            }),
            5 if self.scope.repeats < 32 => self.setting_loop(|body| {
                emit!(body, "h = settle(h, {value}); {value} = {first};");
            }),
            _ => {}
        }
    }

    /// One of these literals, or a setting that may come to be one.
    fn literal_or_setting(&mut self, number: Number, literals: &[&str]) -> String {
        match self.rng.below(4) {
            0 => self.setting(number, Domain::Any),
            1 => format!("({}){}", number.name, self.bounded_setting(-1, 4)),
            _ => format!("({}){}", number.name, self.rng.pick(literals)),
        }
    }

    // Each of the rest is an expression in `@`, with the functions of `settings.cuh`.

    fn inverse_or_power(&mut self) -> String {
        let dividend = self.formula(SINGLE, 0);
        let forms = [
            "rcp(@)",
            "rcp_ftz(@)",
            "ex2(@)",
            "ex2_ftz(@)",
            "quotient(#, @)",
        ];
        self.rng.pick(&forms).replace('#', &dividend)
    }

    fn division_or_scaling(&mut self) -> String {
        let operand = self.literal_or_setting(SINGLE, &["2", "0.25", "-8", "3"]);
        let forms = ["rcp(@)", "rcp_ftz(@)", "quotient(#, @)", "mul(@, #)"];
        self.rng.pick(&forms).replace('#', &operand)
    }

    fn bounded_function(&mut self) -> String {
        let forms = ["__nv_fabsf(@)", "ex2_ftz(@)", "sine(@)", "hyperbolic(@)"];
        self.rng.pick(&forms).to_owned()
    }

    fn threshold(&mut self) -> String {
        let limit = self.literal_or_setting(SINGLE, &["0", "-1", "1", "2", "-2"]);
        let form = self.rng.pick(&["@ >= #", "@ < #", "@ <= #", "!(@ > #)"]);
        form.replace('#', &limit)
    }

    fn limit(&mut self, number: Number, (function, end): (&str, u32)) -> String {
        let end = self.literal_or_setting(number, &[&end.to_string()]);
        let suffix = if number == SINGLE { "f" } else { "" };
        let relation = if function == "min" { '<' } else { '>' };
        match self.rng.one_in(3) {
            true => format!("(@ {relation} {end} ? @ : {end})"),
            false => format!("__nv_f{function}{suffix}(@, {end})"),
        }
    }
}
