//! Floating-point chains that ptxas may or may not fuse, depending on the code around them.
//!
//! Operands are below 1/2 in magnitude, and an accumulator is only ever scaled by one or added to,
//! so values grow at most linearly and stay finite.

use super::body::{Body, emit};
use super::halves::HALVES;

/// One of the thread's accumulators.
#[derive(Clone, Copy)]
pub(super) struct Accumulator {
    pub name: &'static str,
    pub kind: &'static str,
}

impl Body<'_> {
    pub fn accumulator(&mut self) -> Accumulator {
        let (name, kind) = self
            .rng
            .pick(&[("f", "float"), ("g", "float"), ("d", "double")]);
        Accumulator { name, kind }
    }

    /// The name and the type of a chain's sum. One in half precision is new, and ends in the checksum.
    fn sum(&mut self) -> (String, &'static str) {
        if !self.rng.one_in(8) {
            let Accumulator { name, kind } = self.accumulator();
            return (name.to_owned(), kind);
        }
        let (name, kind) = (self.fresh_name("v"), self.rng.pick(&HALVES));
        emit!(self, "{kind} {name}(unit);");
        (name, kind)
    }

    fn operand(&mut self, kind: &str) -> String {
        let (table, field) = self.field(false);
        match self.rng.below(8) {
            0 => format!("({kind})unit"),
            1 => format!(
                "({kind}){}[{}]{field}",
                table.name,
                self.rng.below(table.len)
            ),
            _ => format!("({kind}){}[{}]{field}", table.name, self.index(table.len)),
        }
    }

    fn product(&mut self, kind: &str) -> String {
        format!("mul({}, {})", self.operand(kind), self.operand(kind))
    }

    /// Declares a variable that holds a product.
    fn named_product(&mut self, kind: &str) -> String {
        let name = self.fresh_name("m");
        emit!(self, "{kind} {name} = {};", self.product(kind));
        name
    }

    pub fn straight_chain(&mut self) {
        let (sum, kind) = self.sum();
        let op = self.rng.pick(&["add", "add", "sub"]);
        match self.rng.below(9) {
            0 => emit!(
                self,
                "{sum} = {op}(mul({sum}, {}), {});",
                self.operand(kind),
                self.operand(kind)
            ),
            1 => emit!(self, "{sum} = {op}({sum}, {});", self.product(kind)),
            2 => emit!(
                self,
                "h = mix(h, {op}({}, {}));",
                self.product(kind),
                self.product(kind)
            ),
            3 => emit!(
                self,
                "{sum} = {op}(mul({sum}, {}), {});",
                self.operand(kind),
                self.product(kind)
            ),
            4 => {
                let product = self.named_product(kind);
                emit!(self, "{sum} = add({sum}, {product});");
                emit!(self, "h = mix(h, {op}({}, {product}));", self.operand(kind));
            }
            5 => {
                let product = self.named_product(kind);
                emit!(self, "h = mix(mix(h, {product}), {op}(-{product}, {sum}));");
            }
            6 => {
                let (first, second) = (self.named_product(kind), self.named_product(kind));
                emit!(
                    self,
                    "h = mix(mix(h, add({first}, {second})), sub({first}, {second}));"
                );
            }
            7 => emit!(
                self,
                "{sum} = {sum} * {} + {} * ({kind})unit;",
                self.operand(kind),
                self.operand(kind)
            ),
            _ => {
                // NVVM leaves a product with several uses unfused, for ptxas to decide.
                let product = self.fresh_name("m");
                emit!(
                    self,
                    "const {kind} {product} = {} * {};",
                    self.operand(kind),
                    self.operand(kind)
                );
                emit!(self, "{sum} += {product};");
                emit!(self, "h = mix(h, {product} - {});", self.operand(kind));
            }
        }
        // Scaling shrinks an early rounding error until it vanishes, so catch it while it shows.
        emit!(self, "h = mix(h, {sum});");
    }

    /// A product and its sum, with control flow or other work between them.
    pub fn chain_across_blocks(&mut self) {
        let (sum, kind) = self.sum();
        let product = self.named_product(kind);
        let accumulate = format!("{sum} = add({sum}, {product});");
        let branch = format!("if ({})", self.condition().text);
        match self.rng.below(5) {
            0 => {
                self.block(&branch, |body| body.line(&accumulate));
                self.block("else", |body| {
                    emit!(body, "h = mix(h, sub({}, {product}));", body.operand(kind))
                });
            }
            1 => {
                self.block(&branch, |body| {
                    emit!(body, "{product} = {};", body.product(kind))
                });
                self.line(&accumulate);
            }
            2 => self.short_loop(|body| {
                body.line(&accumulate);
                emit!(body, "{product} = {};", body.product(kind));
            }),
            3 => self.short_loop(|body| {
                emit!(body, "h = mix(h, add({product}, {}));", body.operand(kind))
            }),
            _ => {
                self.block("", Self::statement);
                self.line(&accumulate);
            }
        }
        emit!(self, "h = mix(h, {sum});");
    }
}
