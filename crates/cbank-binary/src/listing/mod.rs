//! Explains the constants in nvdisasm's listing of a cubin.

mod meaning;
mod operand;

use std::fmt;

use rustc_hash::FxHashMap;

use crate::cubin::{Contents, USER_BANK};
use crate::{Cubin, Error, Layout, demangle};
use meaning::Scope;
use operand::{Operand, Printed};

/// One line of a function's listing.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListingLine<'a> {
    /// An index into [`Cubin::functions`].
    pub function: usize,
    /// The line as nvdisasm printed it.
    pub text: &'a str,
    /// How the instruction gets each of its constants, and what that constant is.
    pub constants: Vec<(Access, String)>,
}

/// How an instruction gets a constant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It is a part of the instruction, and no bank is read.
    Immediate,
    /// An arithmetic instruction reads it from a fixed place in a bank.
    BankOperand,
    /// A load reads it from a fixed place.
    FixedLoad,
    /// A load adds a uniform register, so the whole warp reads one address.
    UniformIndexedLoad,
    /// A load adds each lane's own register, and is repeated for each distinct address.
    IndexedLoad,
}

impl fmt::Display for Access {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Immediate => "immediate",
            Self::BankOperand => "bank operand",
            Self::FixedLoad => "fixed load",
            Self::UniformIndexedLoad => "uniform-indexed load",
            Self::IndexedLoad => "indexed load",
        })
    }
}

/// The labels and instructions in what `nvdisasm -c` printed for a cubin, with their constants
/// explained. `layout` is that cubin's.
pub fn explain_listing<'a>(
    listing: &'a str,
    cubin: &Cubin,
    layout: &Layout,
) -> Result<Vec<ListingLine<'a>>, Error> {
    let contents = Contents::of(cubin)?;
    let functions: FxHashMap<_, _> = (cubin.functions().iter().enumerate())
        .map(|(index, function)| (function.name.as_str(), index))
        .collect();
    let kernels: FxHashMap<_, _> = layout
        .kernels
        .iter()
        .map(|it| (it.name.as_str(), it))
        .collect();

    let mut lines = Vec::new();
    let mut scope = None;
    for text in listing.lines() {
        let label = text.strip_suffix(':');
        if let Some(name) = label.and_then(|label| label.strip_prefix(".text.")) {
            let kernel = kernels.get(name).copied();
            scope = (functions.get(name)).map(|&function| Scope {
                layout,
                contents: &contents,
                function,
                kernel,
            });
        } else if let Some(scope) = &scope
            && (text.trim_start().starts_with("/*")
                || label.is_some_and(|label| !functions.contains_key(label)))
        {
            let constants = Printed::parse(text).map(|printed| explain(&printed, scope));
            let constants = constants.unwrap_or_default();
            lines.push(ListingLine {
                function: scope.function,
                text,
                constants,
            });
        }
    }
    Ok(lines)
}

fn explain(instruction: &Printed, scope: &Scope) -> Vec<(Access, String)> {
    let explained = instruction.operands().filter_map(|operand| match operand {
        Operand::Immediate(number) => instruction
            .computes()
            .then(|| (Access::Immediate, number.to_owned())),
        Operand::Relocated(name) => {
            let is_constant = matches!(scope.contents.locate(name), Some((USER_BANK, _)))
                || scope.layout.externs.iter().any(|external| external == name);
            is_constant.then(|| {
                (
                    Access::Immediate,
                    format!("bank offset of {}", demangle(name)),
                )
            })
        }
        Operand::Bank(bank, address) => {
            let access = match address.register {
                Some(register) if register.starts_with('U') => Access::UniformIndexedLoad,
                Some(_) => Access::IndexedLoad,
                None if instruction.is_load() => Access::FixedLoad,
                None => Access::BankOperand,
            };
            Some((
                access,
                scope.describe(bank, &address, instruction.operand_bytes()),
            ))
        }
    });
    explained.collect()
}
