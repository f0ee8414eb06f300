//! Arithmetic on settings. Each step is a statement that names its result.
//!
//! Any value may come in, so a division can be by zero and a shift past the width. The PTX is the same
//! for all builds, and so must the result be. Inline assembly keeps such a step from NVVM, which could
//! take it for unreachable. A float reaches the checksum through `settle`, never through an accumulator.

use super::body::{Body, emit};
use super::number::{
    Class, DOUBLE, FLOATS, IN_REGISTERS, INT, INTEGERS, Number, SINGLE, UINT, ULONG,
};
use super::settings::{Domain, Seat};

const SIZES: [&str; 8] = [
    "blockDim.x",
    "blockDim.x",
    "blockDim.y",
    "blockDim.z",
    "gridDim.x",
    "gridDim.y",
    "gridDim.z",
    "(blockDim.x * gridDim.x)",
];
const RELATIONS: [&str; 6] = ["<", "<=", ">", ">=", "==", "!="];

impl Body<'_> {
    /// A setting of this type, new or not. A callee gets it as an argument, or reads it from the bank.
    pub fn setting(&mut self, number: Number, domain: Domain) -> String {
        let is_in_kernel = u32::from(self.callee.is_none());
        if let Some(callee) = self.callee.as_mut().filter(|_| !self.rng.one_in(3)) {
            callee.parameters.push((number, domain));
            return format!("a{}", callee.parameters.len() - 1);
        }
        let sees_fields = self.callee.as_ref().is_none_or(|it| it.has_fields);
        let seats = [
            (4 * is_in_kernel, Seat::Parameter),
            (3 * u32::from(sees_fields), Seat::Field),
            (1, Seat::Constant),
            (2, Seat::ConstantField),
        ];
        let is_seen = |seat| seats.iter().any(|it| it.1 == seat && it.0 > 0);
        let alike = (self.settings.all.iter())
            .filter(|it| (it.number, it.domain) == (number, domain) && is_seen(it.seat));
        let alike = Vec::from_iter(alike.map(|it| it.text.clone()));
        if !alike.is_empty() && self.rng.one_in(2) {
            return self.rng.pick(&alike);
        }
        let seat = self.rng.weighted(&seats);
        self.settings.add(self.kernel, number, domain, seat)
    }

    /// An `int` from `low` to `high`, from a setting of any type that holds those.
    pub fn bounded_setting(&mut self, low: i64, high: i64) -> String {
        let holds =
            |it: &Number| it.largest() >= high as u64 && (low >= 0 || it.class == Class::Signed);
        let number = Some(self.rng.pick(&INTEGERS)).filter(|it| holds(it) && self.rng.one_in(2));
        format!(
            "(int){}",
            self.setting(number.unwrap_or(INT), Domain::Within(low, high))
        )
    }

    pub fn any_number(&mut self) -> Number {
        let numbers = self.rng.pick(&[IN_REGISTERS, IN_REGISTERS, FLOATS]);
        self.rng.weighted(numbers)
    }

    pub fn named(&mut self, number: Number, expression: &str) -> String {
        let name = self.fresh_name("v");
        emit!(self, "const {} {name} = {expression};", number.name);
        name
    }

    fn assembly(&mut self, result: Number, opcode: &str, operands: &[(Number, &str)]) -> String {
        let name = self.fresh_name("v");
        let places = String::from_iter((1..=operands.len()).map(|it| format!(", %{it}")));
        let input = |(number, text): &(Number, &str)| {
            format!(r#""{}"(({}){text})"#, number.constraint(), number.name)
        };
        let inputs = Vec::from_iter(operands.iter().map(input)).join(", ");
        emit!(
            self,
            r#"{} {name}; asm("{opcode} %0{places};" : "={}"({name}) : {inputs});"#,
            result.name,
            result.constraint()
        );
        name
    }

    /// Something that folding can make constant, and that is the same in all threads.
    pub fn foldable(&mut self, number: Number) -> String {
        let source = match (self.rng.below(10), number.class) {
            (0, _) => self.rng.pick(&SIZES).to_owned(),
            (1, Class::Float) => self.setting(INT, Domain::Any),
            (2, Class::Float) => {
                self.setting(if number == SINGLE { DOUBLE } else { SINGLE }, Domain::Any)
            }
            (1..=3, Class::Signed | Class::Unsigned) => {
                let other = self.rng.pick(&INTEGERS);
                self.setting(other, Domain::Any)
            }
            _ => return self.setting(number, Domain::Any),
        };
        format!("(({}){source})", number.name)
    }

    /// Something that differs between threads, over the whole type or over a range that can be proved.
    pub fn varying(&mut self, number: Number) -> String {
        let whole = match (number.class, number.bits) {
            (Class::Float, 32) => "__uint_as_float(x)".to_owned(),
            (Class::Float, _) => "__longlong_as_double(joined(x, y))".to_owned(),
            (_, bits) => format!("scattered(x, y, {bits})"),
        };
        let is_float = u32::from(number.class == Class::Float);
        let text = self.rng.weighted(&[
            (6, whole.as_str()),
            (14 * is_float, "unit"),
            (1, "h"),
            (1, "(int)h"),
            (1, "(x >> 1)"),
            (1, "(y & 0xffff)"),
            (1, "(signed char)y"),
            (1, "threadIdx.x"),
            (1, "((int)threadIdx.x - 5)"),
            (1, "(blockIdx.x * blockDim.x + threadIdx.x)"),
            (1, "(threadIdx.y + blockIdx.y)"),
        ]);
        format!("(({}){text})", number.name)
    }

    /// An expression that binds as tightly as a name, after at most `depth` steps in a row.
    pub fn formula(&mut self, number: Number, depth: u32) -> String {
        if depth > 0 && !self.rng.one_in(4) {
            return self.step(number, depth - 1);
        }
        match self.rng.below(12) {
            0..=2 => self.varying(number),
            3 => format!(
                "(({}){})",
                number.name,
                self.rng.pick(&["2", "0.5", "4", "7", "1"])
            ),
            4..=6 if !self.scope.counters.is_empty() => {
                format!(
                    "(({}){})",
                    number.name,
                    self.rng.pick(&self.scope.counters).text
                )
            }
            _ => self.foldable(number),
        }
    }

    /// One operation, on formulas of this depth.
    pub fn step(&mut self, number: Number, depth: u32) -> String {
        match (self.rng.below(10), number.class) {
            (0, _) => self.conversion(number, depth),
            (1, _) => {
                let condition = self.comparison(depth.min(1));
                let [a, b] = [(); 2].map(|()| self.formula(number, depth));
                self.named(number, &format!("{condition} ? {a} : {b}"))
            }
            (2..=5, Class::Float) => self.float_sum(number, depth),
            (_, Class::Float) => self.float_function(number, depth),
            (2 | 3, _) => self.division(number, depth),
            (4..=6, _) => self.integer_operator(number, depth),
            _ => self.integer_instruction(number, depth),
        }
    }

    pub fn comparison(&mut self, depth: u32) -> String {
        let number = self.any_number();
        let (a, b) = (self.formula(number, depth), self.foldable(number));
        format!("{a} {} {b}", self.rng.pick(&RELATIONS))
    }

    /// A comparison that all threads agree on.
    pub fn uniform_comparison(&mut self) -> String {
        let number = self.any_number();
        let (a, relation) = (self.foldable(number), self.rng.pick(&RELATIONS));
        match self.rng.one_in(3) {
            true => format!("{a} {relation} {}", self.foldable(number)),
            false => format!("{a} {relation} {}", self.rng.pick(&[0, 1, 1, 32])),
        }
    }

    pub fn division(&mut self, number: Number, depth: u32) -> String {
        let dividend = match self.rng.one_in(3) {
            true => self.formula(number, depth),
            false => self.varying(number),
        };
        if self.rng.one_in(3) {
            let divisor = self.formula(number, depth);
            let opcode = format!("{}.{}", self.rng.pick(&["div", "rem"]), number.suffix());
            return self.assembly(number, &opcode, &[(number, &dividend), (number, &divisor)]);
        }
        let divisor = self.foldable(number);
        let quotient = format!("{dividend} / {divisor}");
        match self.rng.below(5) {
            0 | 1 => return self.named(number, &quotient),
            2 => {}
            3 => emit!(self, "h = settle(h, {quotient});"),
            // A multiplier that is a little off shows just below a multiple.
            _ => {
                let multiple = format!("(unsigned long long)({quotient}) * {divisor}");
                let below = self.named(number, &format!("{multiple} - (y >> 31)"));
                return self.named(number, &format!("{below} / {divisor}"));
            }
        }
        self.named(number, &format!("{dividend} % {divisor}"))
    }

    fn integer_operator(&mut self, number: Number, depth: u32) -> String {
        let a = self.formula(number, depth);
        if self.rng.one_in(4) {
            let (direction, count) = (self.rng.pick(&["<<", ">>"]), self.shift_count());
            return self.named(number, &format!("{a} {direction} {count}"));
        }
        let (b, unsigned) = (
            self.formula(number, depth),
            if number.bits == 64 { ULONG } else { UINT },
        );
        let operator = self
            .rng
            .pick(&["+", "+", "-", "*", "*", "&", "|", "^", "& ~"]);
        self.named(number, &format!("({}){a} {operator} {b}", unsigned.name))
    }

    fn shift_count(&mut self) -> String {
        match self.rng.one_in(3) {
            true => self.setting(UINT, Domain::Any),
            false => self.bounded_setting(0, 66),
        }
    }

    pub fn integer_instruction(&mut self, number: Number, depth: u32) -> String {
        let (is_word, is_wide) = (u32::from(number.bits == 32), u32::from(number.bits >= 32));
        // `T` stands for the type and `N` for its width. An operand is a value or a count of bits.
        let (opcode, operands) = self.rng.weighted(&[
            (3, ("min.T", "vv")),
            (3, ("max.T", "vv")),
            (1, ("abs.sN", "v")),
            (1, ("neg.sN", "v")),
            (1, ("not.bN", "v")),
            (1, ("cnot.bN", "v")),
            (2, ("mul.hi.T", "vv")),
            (1, ("mad.hi.T", "vvv")),
            (2, ("mad.lo.T", "vvv")),
            (1, ("sad.T", "vvv")),
            (2, ("shl.bN", "vc")),
            (3, ("shr.T", "vc")),
            (2 * is_wide, ("bfe.T", "vcc")),
            (is_wide, ("bfi.bN", "vvcc")),
            (is_wide, ("brev.bN", "v")),
            (is_word, ("popc.b32", "v")),
            (is_word, ("clz.b32", "v")),
            (is_word, ("bfind.T", "v")),
            (is_word, ("prmt.b32", "vvv")),
            (is_word, ("mul24.lo.T", "vv")),
            (is_word, ("add.sat.s32", "vv")),
            (is_word, ("mad24.hi.T", "vvv")),
            (is_word, ("dp4a.T.T", "vvv")),
            (is_word, ("slct.T.s32", "vvv")),
            (is_word, ("prmt.b32.rc8", "vvv")),
            (is_word, ("vabsdiff4.T.T.T.add", "vvv")),
            (is_word, ("szext.clamp.T", "vc")),
            (is_word, ("bmsk.wrap.b32", "cc")),
            (is_word, ("shf.l.wrap.b32", "vvc")),
            (is_word, ("shf.r.clamp.b32", "vvc")),
        ]);
        let operand = |kind| match kind {
            'v' => (number, self.formula(number, depth)),
            // The ISA defines a field's position and length only below 256.
            _ if opcode.starts_with("bf") => (UINT, self.bounded_setting(0, 66)),
            _ => (UINT, self.shift_count()),
        };
        let operands = Vec::from_iter(operands.chars().map(operand));
        let operands = Vec::from_iter(operands.iter().map(|it| (it.0, it.1.as_str())));
        let opcode = opcode
            .replace('T', &number.suffix())
            .replace('N', &number.bits.to_string());
        self.assembly(number, &opcode, &operands)
    }

    fn conversion(&mut self, to: Number, depth: u32) -> String {
        let from = self.any_number();
        let source = self.formula(from, depth);
        let rounding = self.rng.pick(&[".rn", ".rn", ".rz", ".rm", ".rp"]);
        let modes = match (to.class == Class::Float, from.class == Class::Float) {
            (false, false) if self.rng.one_in(2) => {
                let through = self.rng.pick(&INTEGERS).name;
                return self.named(to, &format!("({through}){source}"));
            }
            (false, false) if to.bits < from.bits => self.rng.pick(&["", ".sat"]).to_owned(),
            (false, false) => String::new(),
            (true, true) if to.bits > from.bits => self.rng.pick(&["", ".ftz"]).to_owned(),
            (true, true) if to == from && self.rng.one_in(3) => ".sat".to_owned(),
            (true, true) if to == from => format!("{rounding}i"),
            (false, true) => format!("{rounding}i"),
            (true, _) => rounding.to_owned(),
        };
        let opcode = format!("cvt{modes}.{}.{}", to.suffix(), from.suffix());
        self.assembly(to, &opcode, &[(from, &source)])
    }

    /// Products and sums that NVVM or ptxas may fuse, scale or drop once an operand is known.
    pub fn float_sum(&mut self, number: Number, depth: u32) -> String {
        let form = self.rng.pick(&[
            "A * B",
            "A + B",
            "A * B + C",
            "A * B * C",
            "A * B - C * A",
            "mul(A, B)",
            "sub(A, B)",
            "add(mul(A, B), C)",
            "sub(C, mul(A, B))",
            "add(mul(A, B), mul(C, A))",
            "mul(mul(A, B), C)",
            "mul(add(A, B), C)",
            "add(A / B, C)",
            "mul(A, C) / B",
        ]);
        let a = match self.rng.one_in(2) {
            true => self.varying(number),
            false => self.formula(number, depth),
        };
        let mut text = String::new();
        for mark in form.chars() {
            match mark {
                'A' => text += &a,
                'B' | 'C' => text += &self.formula(number, depth),
                _ => text.push(mark),
            }
        }
        self.named(number, &text)
    }

    pub fn float_function(&mut self, number: Number, depth: u32) -> String {
        let single = u32::from(number == SINGLE);
        // `F` stands for `.ftz` or nothing, and `R` for a rounding.
        let (opcode, count) = self.rng.weighted(&[
            (3, ("divRF", 2)),
            (1, ("rcpRF", 1)),
            (1, ("sqrtRF", 1)),
            (2, ("fmaRF", 3)),
            (1, ("addRF", 2)),
            (1, ("mulRF", 2)),
            (1, ("minF", 2)),
            (1, ("maxF", 2)),
            (1, ("absF", 1)),
            (1, ("negF", 1)),
            (1, ("rsqrt.approxF", 1)),
            (1, ("rcp.approx.ftz", 1)),
            (2 * single, ("div.approxF", 2)),
            (single, ("div.fullF", 2)),
            (single, ("sqrt.approxF", 1)),
            (2 * single, ("ex2.approxF", 1)),
            (single, ("lg2.approxF", 1)),
            (single, ("sin.approxF", 1)),
            (single, ("cos.approxF", 1)),
            (single, ("tanh.approx", 1)),
            (single, ("add.sat", 2)),
            (single, ("mul.ftz", 2)),
            (3, ("", 0)),
        ]);
        if count == 0 {
            return self.library_call(number, depth);
        }
        let flush = if single == 1 {
            self.rng.pick(&["", "", ".ftz"])
        } else {
            ""
        };
        let rounding = self.rng.pick(&[".rn", ".rn", ".rn", ".rz", ".rm", ".rp"]);
        let opcode = opcode.replace('F', flush).replace('R', rounding);
        let operands = Vec::from_iter((0..count).map(|_| self.formula(number, depth)));
        let operands = Vec::from_iter(operands.iter().map(|it| (number, it.as_str())));
        self.assembly(number, &format!("{opcode}.{}", number.suffix()), &operands)
    }

    fn library_call(&mut self, number: Number, depth: u32) -> String {
        let unary = ["expf", "logf", "tanhf", "erff", "cbrtf"];
        let (name, count) = match self.rng.below(3) {
            _ if number == DOUBLE => (self.rng.pick(&["exp", "rsqrt"]), 1),
            0 => (self.rng.pick(&["powf", "fmodf", "hypotf"]), 2),
            _ => (self.rng.pick(&unary), 1),
        };
        let operands = Vec::from_iter((0..count).map(|_| self.formula(number, depth)));
        self.named(number, &format!("__nv_{name}({})", operands.join(", ")))
    }
}
