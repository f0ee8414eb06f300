//! Products and sums in half precision, which ptxas fuses as it does those of floats.

use super::body::{Body, emit};
use super::number::{SINGLE, UINT};

/// The types of `prelude.cuh`.
pub(super) const HALVES: [&str; 4] = ["Half", "Half2", "Bfloat", "Bfloat2"];

impl Body<'_> {
    /// A number that a program might have, or any bits.
    fn half(&mut self, kind: &str) -> String {
        match self.rng.below(8) {
            0 => format!("{kind}::of({})", self.foldable(UINT)),
            1 => format!("{kind}::of({})", self.rng.pick(&["x", "y"])),
            2 => format!("{kind}({})", self.rng.pick(&["1", "-1", "0", "2", "0.3f"])),
            3 | 4 => format!("{kind}(unit * {})", self.rng.within(2..=40)),
            _ => format!("{kind}({})", self.formula(SINGLE, 0)),
        }
    }

    fn half_product(&mut self, kind: &str) -> String {
        let product = format!("mul({}, {})", self.half(kind), self.half(kind));
        match self.rng.below(8) {
            0 => format!("-{product}"),
            1 => format!("mul({product}, {})", self.half(kind)),
            _ => product,
        }
    }

    /// Folding can bring the product and its sum into one block.
    pub fn half_sum(&mut self) {
        let (kind, product) = (self.rng.pick(&HALVES), self.fresh_name("m"));
        let (op, other) = (self.rng.pick(&["add", "add", "sub"]), self.fresh_name("v"));
        emit!(self, "{kind} {product} = {};", self.half_product(kind));
        let write = self.rng.pick(&[Self::half, Self::half, Self::half_product]);
        emit!(self, "{kind} {other} = {};", write(self, kind));
        match self.rng.below(6) {
            0 => emit!(self, "h = mix(h, {product});"),
            1 | 2 => {
                let header = format!("if ({})", self.uniform_comparison());
                self.block(&header, |body| {
                    emit!(body, "{product} = {};", body.half_product(kind));
                });
            }
            3 if self.scope.repeats < 32 => self.setting_loop(|body| {
                emit!(body, "{other} = {op}({other}, {product});");
                emit!(body, "{product} = {};", body.half_product(kind));
            }),
            _ => {}
        }
        let [a, b] = self.rng.pick(&[[&product, &other], [&other, &product]]);
        if kind.ends_with('2') || !self.rng.one_in(3) {
            return emit!(self, "h = mix(h, {op}({a}, {b}));");
        }
        // ptxas may make one instruction of two sums that end in one register.
        let (product, addend) = (self.half_product(kind), self.half(kind));
        emit!(
            self,
            "h = mix(h, packed({op}({a}, {b}).bits, {op}({product}, {addend}).bits));"
        );
    }
}
