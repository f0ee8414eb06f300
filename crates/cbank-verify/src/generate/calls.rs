//! Calls of device functions that are not inlined.

use std::mem::{replace, take};

use super::body::{Body, Scope, emit};
use super::element::Element;
use super::table::Table;
use super::value::Value;

impl Body<'_> {
    /// A name by which [`Kernel::defines`](super::Kernel::defines) knows a function.
    pub fn function_name(&mut self) -> String {
        self.fresh_name(&format!("{}_f", self.kernel))
    }

    /// Defines a function of `STATE` that returns `h`. Its statements may use neither floats nor parameters.
    pub fn function_of_state(&mut self, inlining: &str, inside: impl FnOnce(&mut Self)) -> String {
        let name = self.function_name();
        let outer_text = take(&mut self.text);
        let outer_scope = replace(&mut self.scope, Scope::outermost());
        inside(self);
        self.scope = outer_scope;
        let body = replace(&mut self.text, outer_text);
        self.functions += &format!(
            "__device__ {inlining} unsigned {name}(STATE_PARAMETERS) {{\n{body}  return h;\n}}\n"
        );
        name
    }

    /// Defines a function and returns its name. `SELF` in its body stands for that name.
    pub fn function(&mut self, result: &str, parameters: &str, body: &str) -> String {
        let name = self.function_name();
        let body = body.replace("SELF", &name);
        self.functions +=
            &format!("__device__ __noinline__ {result} {name}({parameters}) {{\n  {body}\n}}\n");
        name
    }

    /// A read of any field of a symbol, at an unsigned variable of any value.
    fn read_at(&mut self, variable: &str) -> String {
        let Table {
            name, len, element, ..
        } = self.symbol();
        let (field, _) = self.rng.pick(element.fields);
        format!("{name}[{}]{field}", Value::any(variable).below(*len))
    }

    pub fn call(&mut self) {
        let calls = [
            Self::pass_index,
            Self::return_index,
            Self::pass_pointer,
            Self::return_pointer,
            Self::call_in_common,
        ];
        self.rng.pick(&calls)(self);
    }

    /// Other kernels of the module call it too, with other blocks and other needs of shared memory.
    fn call_in_common(&mut self) {
        let call = |body: &mut Self, index| emit!(body, "h = common_constant_read(h, {index});");
        if self.scope.repeats == 1 {
            return self.heavy_rounds(128, call);
        }
        let index = self.value().text;
        call(self, index);
    }

    fn pass_index(&mut self) {
        let body = format!("return mix(h, {});", self.read_at("i"));
        let function = self.function("unsigned", "unsigned h, unsigned i", &body);
        for _ in 0..self.rng.within(1..=2) {
            emit!(self, "h = {function}(h, {});", self.value().text);
        }
    }

    fn return_index(&mut self) {
        let body = match self.rng.below(3) {
            0 => "return i * 5 + blockIdx.x;".to_owned(),
            1 => "return i + threadIdx.x / 16;".to_owned(),
            _ => format!(
                "if (i & 1) return i / 2;\n  return mix(i, {});",
                self.read_at("i")
            ),
        };
        let function = self.function("unsigned", "unsigned i", &body);
        let argument = self.value().text;
        self.define(Value::any(format!("{function}({argument})")));
    }

    /// Defines a function of `(h, table, i)` that mixes in a field of `table[i]`.
    pub fn function_of_pointer(&mut self, element: Element, index_type: &str) -> String {
        self.passes_pointers = true;
        let (field, _) = self.rng.pick(element.fields);
        let parameters = format!("unsigned h, const {}* table, {index_type} i", element.name);
        let body = format!("return mix(h, table[i]{field});");
        self.function("unsigned", &parameters, &body)
    }

    fn pass_pointer(&mut self) {
        let element = self.table().element;
        let function = self.function_of_pointer(element, "int");
        for _ in 0..self.rng.within(1..=2) {
            let table = self.table_where(|table| table.element == element);
            let Table { name, len, .. } = table.expect("the element came from a table");
            emit!(self, "h = {function}(h, {name}, {});", self.index(*len));
        }
    }

    fn return_pointer(&mut self) {
        let Table {
            name, len, element, ..
        } = self.symbol();
        self.passes_pointers = true;
        let result = format!("const {}*", element.name);
        let function = self.function(&result, "int row", &format!("return {name} + 2 * row;"));
        let place = format!("{function}({})[{}]", self.index(len / 2), self.index(2));
        self.mix_field(&place, *element);
    }

    pub fn recursive_call(&mut self) {
        // With a barrier after recursion of differing depth, nvcc 13.0's own code is not deterministic.
        self.warps_may_be_split = true;
        self.recurses = true;
        // The work after the call keeps it from becoming a loop.
        let body = format!(
            "if (depth == 0) return i;\n  return mix(SELF(i * 3 + 1, depth - 1), {});",
            self.read_at("i")
        );
        let function = self.function("unsigned", "unsigned i, unsigned depth", &body);
        emit!(
            self,
            "h = mix(h, {function}({}, 1 + {}));",
            self.value().text,
            self.index(4)
        );
    }
}
