//! Advice for a kernel from Python, which is never built with nvcc and may have no declarations to edit.

use crate::{Finding, Rule};

const RUN: &str = "or start the program with `cbank run`";
const NUMBA_FIX: &str =
    "pass the array to the kernel as a device array, from `cuda.to_device`, and do not capture it";
const CUPY_FIX: &str = "pass the table to the kernel as an array argument";

impl Finding {
    /// Fits the advice to Numba, if that made the kernel or the table.
    pub(crate) fn advise_for_numba(&mut self) {
        if self.is_numbas() {
            self.advise_for_python(NUMBA_FIX);
        }
    }

    /// Numba tags each name with a version, and gives each captured array such a name.
    pub(crate) fn is_numbas(&self) -> bool {
        self.kernel.as_ref().is_some_and(|it| it.contains("[abi:v"))
            || self
                .table
                .as_ref()
                .is_some_and(|it| it.starts_with("_cudapy_cmem"))
    }

    /// Fits the advice to a kernel of CuPy's, or to other CUDA C++ that Python compiles at run time.
    pub fn advise_for_cupy(&mut self) {
        self.advise_for_python(CUPY_FIX);
    }

    fn advise_for_python(&mut self, table_fix: &str) {
        let is_about_speed = matches!(
            self.rule,
            Rule::DivergentRead | Rule::UniformSweep | Rule::StackCopy
        );
        if !is_about_speed && self.rule != Rule::BankOverflow {
            return;
        }
        // A module that overflows fails in its compiler, before `cbank run` could see it.
        self.fixes
            .retain(|it| is_about_speed || !it.contains("`cbank nvcc`"));
        for sentence in self.fixes.iter_mut().chain(&mut self.notes) {
            *sentence = match sentence.contains("declare ") && sentence.contains("`__device__") {
                true => table_fix.to_owned(),
                false => (sentence.replace(
                    "check the .cu file, or build with `cbank nvcc`: both ask",
                    "start the program with `cbank run`, which asks",
                ))
                .replace("or build with `cbank nvcc`", RUN)
                .replace("`cbank nvcc`", "`cbank run`"),
            };
        }
        // With no PTX there is no plan, which would say what the optimizer does.
        if is_about_speed
            && self.is_from_machine_code
            && !self.fixes.iter().any(|it| it.contains("`cbank run`"))
        {
            self.fixes.push(RUN.to_owned());
        }
    }
}
