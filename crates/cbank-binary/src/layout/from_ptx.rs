//! The layout that ptxas would give a PTX module. It works on one that ptxas refuses as too large.

use cbank_ptx::{Code, Function, Linkage, Module, Space, Term, Variable};
use rustc_hash::{FxHashMap, FxHashSet};

use super::uses::{self, Uses};
use super::{Kernel, Layout, Param, REWRITE_MARKER, SMALL_PARAM_LIMIT, Symbol, Tracing};
use crate::names::{self, STATIC_PREFIX, demangle};
use crate::{Arch, EntryKind, Error, limits};

pub(super) fn read(module: &Module) -> Result<Layout, Error> {
    let constants = || {
        module
            .variables
            .iter()
            .filter(|it| it.space == Space::Const)
    };
    let (symbols, used) = place_symbols(module, constants())?;
    let indices: FxHashMap<_, _> = (symbols.iter().enumerate())
        .map(|(index, symbol)| (symbol.name.as_str(), index))
        .collect();

    let mut uses = vec![Uses::default(); module.functions.len()];
    if !symbols.is_empty() {
        for (function, uses) in module.functions.iter().zip(&mut uses) {
            find_uses(module, function, &indices, uses)?;
        }
    }
    let mut kernels = Vec::new();
    for (index, function) in module.functions.iter().enumerate() {
        if function.is_kernel && function.body.is_some() {
            let mut kernel = place_params(function, module.arch)?;
            uses::trace(&mut kernel, index, &uses, symbols.len());
            kernels.push(kernel);
        }
    }

    Ok(Layout {
        arch: Arch {
            number: module.arch,
            suffix: None,
        },
        kind: EntryKind::Ptx,
        // Without -rdc, nvcc gives every constant internal linkage and its plain name.
        is_relocatable: constants()
            .any(|it| it.linkage != Linkage::Internal || it.name.starts_with(STATIC_PREFIX)),
        is_rewritten: module.lookup(REWRITE_MARKER).is_some(),
        used,
        externs: (constants().filter(|it| !indices.contains_key(it.name)))
            .map(|it| it.name.to_owned())
            .collect(),
        symbols,
        compiler_banks: Vec::new(),
        param_limit: super::param_limit(module.arch, module.version >= (8, 1)),
        kernels,
    })
}

fn place_symbols<'a>(
    module: &Module,
    constants: impl Iterator<Item = &'a Variable<'a>>,
) -> Result<(Vec<Symbol>, u64), Error> {
    let mentions = module.variables.iter().flat_map(|it| &it.mentions);
    let escaped: FxHashSet<_> = mentions.map(|mention| mention.name).collect();
    let arenas = names::arenas(module.variables.iter().map(|it| it.name));
    let mut symbols = Vec::new();
    let mut end = 0;
    for variable in constants.filter(|it| it.linkage != Linkage::Extern) {
        let Param { offset, size } = append(&mut end, variable)?;
        symbols.push(Symbol {
            name: variable.name.to_owned(),
            offset,
            size,
            all_zero: variable.all_zero,
            is_exported: variable.linkage != Linkage::Internal,
            address_escapes: escaped.contains(variable.name),
            is_arena: arenas.iter().any(|it| *it == demangle(variable.name)),
        });
    }
    Ok((symbols, end))
}

fn place_params(function: &Function, arch: u32) -> Result<Kernel, Error> {
    // A parameter is aligned in the bank, not from the base, so the base has to be known first.
    let place = |base: u64| -> Result<Kernel, Error> {
        let mut end = base;
        let params = function.params.iter().map(|variable| {
            let Param { offset, size } = append(&mut end, variable)?;
            Ok(Param {
                offset: offset - base,
                size,
            })
        });
        Ok(Kernel {
            name: function.name.to_owned(),
            params: params.collect::<Result<_, Error>>()?,
            param_base: base,
            param_bytes: end - base,
            compiler_constants: Vec::new(),
            reads: Vec::new(),
            tracing: Tracing::Ptx,
        })
    };
    match arch {
        ..70 => place(0x140),
        70..90 => match place(0x160)? {
            kernel if kernel.param_bytes > SMALL_PARAM_LIMIT => place(0x1a80),
            kernel => Ok(kernel),
        },
        90..100 => place(0x210),
        100.. => place(0x380),
    }
}

/// Puts a variable at the next aligned offset, and moves `end` past it.
fn append(end: &mut u64, variable: &Variable) -> Result<Param, Error> {
    let Variable {
        name, line, align, ..
    } = *variable;
    let size = (variable.size)
        .ok_or_else(|| Error::corrupt("PTX", format_args!("line {line}: {name} has no size")))?;
    let offset = end.checked_next_multiple_of(align).unwrap_or(u64::MAX);
    *end = offset.saturating_add(size);
    limits::check("the constant data", *end, limits::MODULE_BYTES)?;
    Ok(Param { offset, size })
}

fn find_uses(
    module: &Module,
    function: &Function,
    indices: &FxHashMap<&str, usize>,
    uses: &mut Uses,
) -> Result<(), Error> {
    for instruction in Code::new(module, function)?.instructions {
        if let Some(call) = instruction.call() {
            uses.callees.extend(call.callee);
            uses.is_open |= call.callee.is_none();
        }
        for term in instruction
            .operands
            .iter()
            .flat_map(|operand| operand.terms())
        {
            if let Term::Symbol(cbank_ptx::Symbol::Variable(variable)) = term {
                uses.symbols
                    .extend(indices.get(module.variables[variable as usize].name));
            }
        }
    }
    Ok(())
}
