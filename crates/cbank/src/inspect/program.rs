//! Groups the modules into programs, for the findings that span modules.

use cbank_binary::{Layout, Symbol, SymbolId};

use super::load::{File, Module};

/// Modules that are, or may become, one executable or library.
pub struct Program<'a> {
    modules: Vec<&'a Module>,
    pub layouts: Vec<&'a Layout>,
    pub is_summarised: bool,
}

impl<'a> Program<'a> {
    /// Each linked file is a program, and all other files together are one more.
    pub fn all_in(files: &'a [File]) -> Vec<Self> {
        let (linked, parts): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.is_linked);
        let linked = linked.into_iter().map(|file| Self::of(&[file]));
        linked.chain([Self::of(&parts)]).collect()
    }

    fn of(files: &[&'a File]) -> Self {
        let modules = files.iter().flat_map(|&file| {
            // A linked file keeps the inputs of its device link, but they are never loaded.
            file.modules
                .iter()
                .filter(|module| !(file.is_linked && module.layout.is_relocatable))
        });
        let modules: Vec<_> = modules.collect();
        Self {
            layouts: modules.iter().map(|module| &module.layout).collect(),
            modules,
            is_summarised: files.iter().any(|file| file.is_summarised),
        }
    }

    pub fn locate(&self, id: SymbolId) -> (&'a Module, &'a Symbol) {
        let module = self.modules[id.module];
        (module, &module.layout.symbols[id.symbol])
    }
}
