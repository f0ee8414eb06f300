//! ptxas for one module. It is most of the harness's time, so no text is assembled twice.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::Result;
use cbank_binary::Cubin;
use cbank_opt::{Assembler, Assembly};

use crate::Toolchain;
use crate::product::Product;

pub(crate) struct Ptxas<'a> {
    pub toolchain: &'a Toolchain,
    flags: Vec<&'static str>,
    made: RefCell<HashMap<String, Product>>,
}

impl<'a> Ptxas<'a> {
    pub fn new(toolchain: &'a Toolchain, flags: Vec<&'static str>) -> Self {
        let made = RefCell::default();
        Self {
            toolchain,
            flags,
            made,
        }
    }

    /// The cubin that a real build makes.
    pub fn cubin(&self, ptx: &str) -> Result<Vec<u8>> {
        self.toolchain.assemble(ptx, &self.flags)?.into_output()
    }

    /// The cubin that the optimizer sees, which ties each instruction to its line.
    pub fn cubin_with_lines(&self, ptx: &str) -> Result<Vec<u8>> {
        self.with_lines(ptx)?.into_output()
    }

    fn with_lines(&self, ptx: &str) -> Result<Product> {
        let mut made = self.made.borrow_mut();
        if !made.contains_key(ptx) {
            let flags = [&self.flags[..], &["-v", "-lineinfo"]].concat();
            made.insert(ptx.to_owned(), self.toolchain.assemble(ptx, &flags)?);
        }
        Ok(made[ptx].clone())
    }
}

impl Assembler for Ptxas<'_> {
    fn assemble(&self, ptx: &str) -> Result<Vec<Assembly>, String> {
        match self.with_lines(ptx).map_err(|error| format!("{error:#}"))? {
            Product {
                output: Some(cubin),
                log,
            } => Ok(vec![Assembly::new(cubin, log)]),
            Product { log, .. } => Err(log),
        }
    }
}

/// Whether two cubins have the same functions, with the same resources and instructions.
pub(crate) fn same_code(first: &[u8], second: &[u8]) -> Result<bool> {
    let code = |bytes| -> Result<_> {
        let cubin = Cubin::parse(bytes)?;
        let functions = cubin.functions().iter();
        let resources = functions.map(|it| {
            (
                it.name.clone(),
                it.registers,
                it.shared_bytes,
                it.stack_bytes,
            )
        });
        let words = cubin.instructions()?.into_iter().map(|it| it.word);
        Ok((Vec::from_iter(resources), Vec::from_iter(words)))
    };
    Ok(code(first)? == code(second)?)
}
