//! A source, resolved in one module.

use cbank_binary::demangle;
use cbank_ptx::{Module, Space, Symbol};

use crate::options::fold::source::{Axis, Source};

/// A [`Source`], with a variable's index for its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Slot {
    Parameter { index: u32, offset: u32 },
    BlockDim(Axis),
    GridDim(Axis),
    Constant { variable: u32, offset: u32 },
}

impl Slot {
    /// The slot of the first module that a load finds in the second, which is a draft of one of its functions.
    pub fn in_draft(
        [module, draft]: [&Module; 2],
        variable: (Symbol, Space),
        offset: i64,
    ) -> Option<Self> {
        let offset = offset.try_into().ok()?;
        match variable {
            (Symbol::Param(index), Space::Param) => Some(Self::Parameter { index, offset }),
            (Symbol::Variable(own), Space::Const) => {
                match module.lookup(draft.variables[own as usize].name)? {
                    Symbol::Variable(variable) => Some(Self::Constant { variable, offset }),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The slot that a special register stands for.
    pub fn of_register(name: &str) -> Option<Self> {
        match name.split_once('.')? {
            ("%ntid", letter) => Axis::named(letter).map(Self::BlockDim),
            ("%nctaid", letter) => Axis::named(letter).map(Self::GridDim),
            _ => None,
        }
    }

    /// The size that bounds a special register, if that is an index.
    pub fn bounding(name: &str) -> Option<Self> {
        match name.split_once('.')? {
            ("%tid", letter) => Axis::named(letter).map(Self::BlockDim),
            ("%ctaid", letter) => Axis::named(letter).map(Self::GridDim),
            _ => None,
        }
    }

    /// The slot that starts some bytes further on.
    pub fn plus(mut self, bytes: u32) -> Self {
        if let Self::Parameter { offset, .. } | Self::Constant { offset, .. } = &mut self {
            *offset = offset.saturating_add(bytes);
        }
        self
    }

    pub fn symbol<'a>(self, module: &Module<'a>) -> Option<&'a str> {
        match self {
            Self::Constant { variable, .. } => Some(module.variables[variable as usize].name),
            _ => None,
        }
    }

    pub fn source(self, module: &Module) -> Source {
        match self {
            Self::Parameter { index, offset } => Source::Parameter { index, offset },
            Self::BlockDim(axis) => Source::BlockDim(axis),
            Self::GridDim(axis) => Source::GridDim(axis),
            Self::Constant { variable, offset } => {
                let name = module.variables[variable as usize].name;
                let symbol = demangle(name).into_owned();
                let source = Source::Constant { symbol, offset };
                // A C++ name can hold marks that mean something else in a source's name.
                match source.to_string().parse() == Ok(source.clone()) {
                    true => source,
                    false => Source::Constant {
                        symbol: name.to_owned(),
                        offset,
                    },
                }
            }
        }
    }
}
