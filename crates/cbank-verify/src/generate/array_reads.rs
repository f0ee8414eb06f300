//! Reads of an array outside the bank, one for each route that its address can take.

use super::array::Array;
use super::body::{Body, emit};
use super::value::Value;

/// A way to read the first array. The second has the same element, and may play a part.
type Route<'a> = fn(&mut Body<'a>, &Array, &Array);

impl<'a> Body<'a> {
    /// `calls` weighs the routes through functions that are not inlined.
    pub fn read_array(&mut self, array: &Array, other: &Array, calls: u32) {
        let whole = u32::from(array.holder.is_some());
        let routes: &[(u32, Route<'a>)] = &[
            (8, |body, array, _| body.read_at_indices(array)),
            (3, |body, array, _| body.read_in_heavy_loop(array)),
            (4, |body, array, _| body.read_every_element(array)),
            (1, Self::read_by_stepping),
            (3, Self::read_through_chosen_pointer),
            (2, Self::compare_addresses),
            (3 * calls, Self::read_in_callee),
            (3 * calls * whole, Self::pass_by_reference),
            (2 * calls * whole, Self::pass_by_value),
            (calls, Self::read_in_lambda),
            (calls * whole, Self::read_in_functor),
        ];
        self.rng.weighted(routes)(self, array, other);
    }

    fn any_field(&mut self, array: &Array) -> &'static str {
        self.rng.pick(array.element.fields).0
    }

    pub fn read_at_indices(&mut self, array: &Array) {
        for _ in 0..self.rng.within(1..=3) {
            let place = format!("{}[{}]", array.text, self.index(array.len));
            match self.rng.one_in(3) {
                true => self.mix_element(&place, array.element),
                false => self.mix_field(&place, array.element),
            }
        }
    }

    /// Enough rounds that staging pays. `inside` gets a per-lane index below `len`.
    pub fn heavy_rounds(&mut self, len: u32, inside: impl FnOnce(&mut Self, String)) {
        let (limit, round) = (self.rng.pick(&["rounds", "256"]), self.fresh_name("i"));
        self.line("#pragma unroll 1");
        let header = format!("for (int {round} = 0; {round} < {limit}; ++{round})");
        self.block(&header, |body| {
            inside(body, Value::any("(h >> 9)").below(len));
        });
    }

    pub fn read_in_heavy_loop(&mut self, array: &Array) {
        self.heavy_rounds(array.len, |body, index| {
            body.mix_field(&format!("{}[{index}]", array.text), array.element);
        });
    }

    /// Every byte reaches the checksum, so no write goes unseen. Each lane starts somewhere else.
    pub fn read_every_element(&mut self, array: &Array) {
        let (Array { text, len, .. }, step) = (array, self.fresh_name("i"));
        self.line("#pragma unroll 1");
        let header = format!("for (unsigned {step} = 0; {step} < {len}; ++{step})");
        self.block(&header, |body| {
            let place = format!("{text}[({step} + (x >> 20)) % {len}]");
            body.mix_element(&place, array.element);
        });
    }

    /// From one past the end, downwards.
    fn read_by_stepping(&mut self, array: &Array, _: &Array) {
        let (Array { text, len, .. }, pointer) = (array, self.fresh_name("p"));
        let header = format!(
            "for (const {}* {pointer} = {text} + {len}; {pointer} > {text} + {}; --{pointer})",
            array.element.name,
            self.per_lane_of_input(*len)
        );
        self.line("#pragma unroll 1");
        self.block(&header, |body| {
            body.mix_field(&format!("{pointer}[-1]"), array.element);
        });
    }

    /// An index that no statement changes.
    fn per_lane_of_input(&mut self, len: u32) -> String {
        Value::any(self.rng.pick(&["x", "y", "gid"])).below(len)
    }

    /// The other array, the input, or a table in the bank.
    fn other_memory(&mut self, other: &Array) -> Array {
        let element = other.element;
        let table = self.table_where(|it| it.is_symbol() && it.element == element);
        match (self.rng.below(4), table) {
            (0, Some(table)) => Array::new(&table.name, element, table.len),
            (0 | 1, _) => {
                let len = 8 * self.launch.threads() / element.bytes();
                Array::new(format!("((const {}*)in)", element.name), element, len)
            }
            _ => other.clone(),
        }
    }

    /// Declares a pointer to one of the two, and returns its name.
    fn choose_between(&mut self, array: &Array, other: &Array) -> String {
        let (pointer, condition) = (self.fresh_name("p"), self.condition().text);
        emit!(
            self,
            "const {}* {pointer} = ({condition}) ? {} + 0 : {} + 0;",
            array.element.name,
            array.text,
            other.text
        );
        pointer
    }

    fn read_through_chosen_pointer(&mut self, array: &Array, other: &Array) {
        let other = self.other_memory(other);
        let pointer = self.choose_between(array, &other);
        let chosen = Array::new(pointer, array.element, array.len.min(other.len));
        match self.rng.one_in(3) {
            true => self.read_in_callee(&chosen, array),
            false => self.read_at_indices(&chosen),
        }
    }

    /// Two arrays have two addresses, even with the same contents, and one on the stack is seen to be there.
    fn compare_addresses(&mut self, array: &Array, other: &Array) {
        let (pointer, text) = (self.choose_between(array, other), &array.text);
        let answer = match self.rng.below(3) {
            0 => format!(
                "({pointer} + {} == {text} + (x & 1))",
                self.index(array.len.min(other.len))
            ),
            1 => {
                let parameters = "const void* a, const void* b";
                let same = self.function("bool", parameters, "return a == b;");
                format!(
                    "{same}({pointer}, {text}) + 2 * {same}({pointer}, {})",
                    other.text
                )
            }
            _ => {
                let body = "return __isLocal(a);";
                let space = self.function("int", "const void* a", body);
                format!("{space}({pointer}) + 2 * {space}(in)")
            }
        };
        emit!(self, "h = mix(h, (int)({answer}));");
        self.read_at_indices(array);
    }

    /// By a pointer, perhaps at an offset, through two levels, or to a function that gets other data too.
    fn read_in_callee(&mut self, array: &Array, other: &Array) {
        let (Array { text, len, .. }, element) = (array, array.element);
        let mut function = self.function_of_pointer(element, "int");
        if self.rng.one_in(3) {
            let parameters = format!("unsigned h, const {}* table, int i", element.name);
            let body = format!("return {function}(h + 1, table + i / 2, i - i / 2) * 3;");
            function = self.function("unsigned", &parameters, &body);
        }
        let (start, index) = match self.rng.below(4) {
            0 => (
                (len / 2).to_string(),
                format!("(int){} - {}", self.index(*len), len / 2),
            ),
            1 => (self.index(len - 1), self.index(2)),
            _ => ("0".to_owned(), self.index(*len)),
        };
        emit!(self, "h = {function}(h, {text} + {start}, {index});");
        if self.rng.one_in(3) {
            let other = self.other_memory(other);
            emit!(
                self,
                "h = {function}(h, {}, {});",
                other.text,
                self.index(other.len)
            );
        }
    }

    /// Defines a function of `(h, holder, i)`, which may hand the struct on to a second one.
    fn function_of_holder(&mut self, array: &Array, passing: &[&str]) -> String {
        let (holder, field) = (self.off_bank().holder(), self.any_field(array));
        let mut body = match self.rng.one_in(3) {
            true => format!(
                "_Pragma(\"unroll 1\") for (int j = 0; j <= i; ++j) h = mix(h, it.values[j]{field});\n  return h;"
            ),
            false => format!("return mix(h, it.values[i]{field});"),
        };
        let mut function = String::new();
        for passing in passing {
            let parameters = format!("unsigned h, const {holder}{passing} it, int i");
            function = self.function("unsigned", &parameters, &body);
            body = format!("return mix({function}(h, it, i), it.values[i / 2]{field});");
        }
        function
    }

    fn pass_holder(&mut self, array: &Array, other: &Array, passing: &[&str]) {
        let function = self.function_of_holder(array, passing);
        let both = [array, other];
        for Array { holder, len, .. } in &both[..self.rng.pick(&[1, 1, 2])] {
            if let Some(holder) = holder {
                emit!(self, "h = {function}(h, {holder}, {});", self.index(*len));
            }
        }
    }

    fn pass_by_reference(&mut self, array: &Array, other: &Array) {
        let passing = self
            .rng
            .pick::<&[_]>(&[&["&"], &["&"], &["&", "&"], &["", "&"]]);
        self.pass_holder(array, other, passing);
    }

    fn pass_by_value(&mut self, array: &Array, other: &Array) {
        let passing = self
            .rng
            .pick::<&[_]>(&[&[""], &[""], &["", ""], &["&", ""]]);
        self.pass_holder(array, other, passing);
    }

    /// Calls something that takes `(h, i)`, from a template that may or may not be inlined.
    fn apply(&mut self, callable: &str, len: u32) {
        let name = self.function_name();
        let inlining = self.rng.pick(&["__noinline__", "__forceinline__"]);
        let passing = self.rng.pick(&["const F&", "const F&", "F"]);
        self.functions += &format!(
            "template <class F> __device__ {inlining} unsigned {name}({passing} callable, unsigned h, int i) {{\n  \
             return callable(callable(h, i), i / 2);\n}}\n"
        );
        emit!(self, "h = {name}({callable}, h, {});", self.index(len));
    }

    fn read_in_lambda(&mut self, array: &Array, _: &Array) {
        let (capture, field) = (self.rng.pick(&["=", "=", "&"]), self.any_field(array));
        let lambda = format!(
            "[{capture}](unsigned sum, int at) {{ return mix(sum + key, {}[at]{field}); }}",
            array.text
        );
        self.apply(&lambda, array.len);
    }

    fn read_in_functor(&mut self, array: &Array, _: &Array) {
        let (name, field) = (self.function_name(), self.any_field(array));
        let (holder, inlining) = (
            self.off_bank().holder(),
            self.rng.pick(&["", "__noinline__"]),
        );
        // Its second member is either a literal, or differs from thread to thread.
        self.functions += &format!(
            "struct {name} {{\n  {holder} it;\n  unsigned salt;\n  \
             __device__ {inlining} unsigned operator()(unsigned h, int i) const {{ \
             return mix(h + salt, it.values[i]{field}); }}\n}};\n"
        );
        let held = array
            .holder
            .as_ref()
            .expect("only such an array takes this route");
        let functor = format!("{name}{{{held}, {}}}", self.rng.pick(&["7", "key", "x"]));
        self.apply(&functor, array.len);
    }
}
