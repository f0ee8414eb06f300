//! The tests that send a launch to one of a kernel's folded bodies, or else to the original.
//!
//! All threads of a grid go the same way, so each body's barriers meet only its own threads. Every thread
//! runs the tests, so a launch with other values should leave them after a few instructions.

use std::collections::BTreeSet;

use cbank_analysis::{FunctionId, Program};

use crate::emit::lines::{Lines, emit};
use crate::fold::known::Binding;
use crate::fold::propagate::literal;
use crate::fold::slot::Slot;
use crate::fold::versions::Version;
use crate::options::fold::value::ALIGNMENT;

/// How many words are looked at before the first branch, where there are many more.
const EARLY_WORDS: usize = 2;

/// The code that checks every value of a fold, and the shortcuts around it.
pub(super) struct Guards<'g> {
    program: &'g Program<'g, 'g>,
    kernel: FunctionId,
    versions: &'g [Version],
    /// With several bodies, a few values that all of them fold. Their sum is a launch's key, which tells
    /// the only guards that can pass.
    key_parts: Vec<Binding>,
}

/// Where a launch goes on if it does not have a fold's values.
pub(super) fn label_after(version: &Version) -> String {
    format!("$cbank_unlike{}", version.index)
}

impl<'g> Guards<'g> {
    pub fn new(program: &'g Program<'g, 'g>, kernel: FunctionId, versions: &'g [Version]) -> Self {
        Self {
            program,
            kernel,
            versions,
            key_parts: key_parts(versions),
        }
    }

    /// The code before the first guard. It sends a launch with no fold's key past them all.
    pub fn shortcut(&self) -> Lines {
        let mut code = Lines::default();
        let Some(last) = self.versions.last().filter(|_| !self.key_parts.is_empty()) else {
            return code;
        };
        emit!(code, ".reg .b32 %cbank_key; mov.b32 %cbank_key, 0;");
        emit!(code, "{{ .reg .pred %cbank_unlike; .reg .b32 %cbank_has32;");
        for part in &self.key_parts {
            self.load(&mut code, part.slot, part.bytes.min(4));
            emit!(code, "add.u32 %cbank_key, %cbank_key, %cbank_has32;");
        }
        emit!(code, "mov.pred %cbank_unlike, 1;");
        for key in keys(self.versions, &self.key_parts) {
            emit!(
                code,
                "setp.ne.and.b32 %cbank_unlike, %cbank_key, {key:#x}, %cbank_unlike;"
            );
        }
        self.leave_early(&mut code, last);
        emit!(code, "}}");
        code
    }

    pub fn before(&self, version: &Version) -> Lines {
        let mut code = Lines::default();
        emit!(
            code,
            "{{ .reg .pred %cbank_unlike; .reg .b32 %cbank_has32; .reg .b64 %cbank_has64;"
        );
        let own_key = key(version, &self.key_parts);
        let later = self.versions.iter().filter(|it| it.index > version.index);
        let has_key = !self.key_parts.is_empty();
        if has_key && later.clone().any(|it| key(it, &self.key_parts) != own_key) {
            emit!(code, "setp.ne.b32 %cbank_unlike, %cbank_key, {own_key:#x};");
            self.leave_early(&mut code, version);
        }
        emit!(code, "mov.pred %cbank_unlike, 0;");
        let words = |it: &Binding| it.bytes.div_ceil(4) as usize;
        let is_long = version.bindings.iter().map(words).sum::<usize>() > 2 * EARLY_WORDS;
        let (mut exits_early, mut compared) = (is_long && !has_key, 0);
        for binding @ &Binding { slot, bytes, bits } in &version.bindings {
            if compared >= EARLY_WORDS && std::mem::take(&mut exits_early) {
                self.leave_early(&mut code, version);
                emit!(code, "mov.pred %cbank_unlike, 0;");
            }
            compared += words(binding);
            let width = self.load(&mut code, slot, bytes);
            emit!(
                code,
                "setp.ne.or.b{width} %cbank_unlike, %cbank_has{width}, {}, %cbank_unlike;",
                literal(bits, width)
            );
        }
        self.test_alignment(&mut code, version);
        emit!(code, "@%cbank_unlike bra.uni {}; }}", label_after(version));
        code
    }

    fn test_alignment(&self, code: &mut Lines, version: &Version) {
        let pointers = version.body.as_ref().map_or(&[][..], |it| &it.aligned);
        if pointers.is_empty() {
            return;
        }
        emit!(code, ".reg .b32 %cbank_low; mov.b32 %cbank_low, 0;");
        for &pointer in pointers {
            self.load(code, pointer, 4);
            emit!(code, "or.b32 %cbank_low, %cbank_low, %cbank_has32;");
        }
        emit!(code, "and.b32 %cbank_low, %cbank_low, {};", ALIGNMENT - 1);
        emit!(
            code,
            "setp.ne.or.b32 %cbank_unlike, %cbank_low, 0, %cbank_unlike;"
        );
    }

    fn leave_early(&self, code: &mut Lines, past: &Version) {
        emit!(code, "@%cbank_unlike bra.uni {};", label_after(past));
        // ptxas would join this branch and the next. This becomes a no-op, since the warp is still whole.
        if self.program.module.version >= (6, 0) {
            emit!(code, "bar.warp.sync 0xffffffff;");
        }
    }

    /// Returns the width of the register that gets the value.
    fn load(&self, code: &mut Lines, slot: Slot, bytes: u32) -> u32 {
        let (width, own) = (8 * bytes.max(4), 8 * bytes);
        let has = format!("%cbank_has{width}");
        match slot {
            Slot::BlockDim(axis) => emit!(code, "mov.u32 {has}, %ntid.{};", axis.letter()),
            Slot::GridDim(axis) => emit!(code, "mov.u32 {has}, %nctaid.{};", axis.letter()),
            Slot::Parameter { index, offset } => {
                let name = self.program.function(self.kernel).params[index as usize].name;
                emit!(code, "ld.param.u{own} {has}, [{name}+{offset}];");
            }
            Slot::Constant { variable, offset } => {
                let name = self.program.module.variables[variable as usize].name;
                emit!(code, "ld.const.u{own} {has}, [{name}+{offset}];");
            }
        }
        width
    }
}

/// The values that are likeliest to differ in another launch, and those that tell the folds apart.
fn key_parts(versions: &[Version]) -> Vec<Binding> {
    let [first, _, ..] = versions else {
        return Vec::new();
    };
    let is_in_all = |part: &&Binding| versions.iter().all(|it| value(it, part).is_some());
    let mut parts = Vec::new();
    for &part in first.bindings.iter().filter(is_in_all) {
        let count = keys(versions, &parts).len();
        parts.push(part);
        if parts.len() > EARLY_WORDS && keys(versions, &parts).len() <= count {
            parts.pop();
        }
    }
    parts
}

fn value(version: &Version, part: &Binding) -> Option<u64> {
    let is_same = |it: &&Binding| (it.slot, it.bytes) == (part.slot, part.bytes);
    version.bindings.iter().find(is_same).map(|it| it.bits)
}

/// Of a 64-bit value, only the low word counts.
fn key(version: &Version, parts: &[Binding]) -> u32 {
    let values = parts.iter().filter_map(|it| value(version, it));
    values.fold(0, |sum, it| sum.wrapping_add(it as u32))
}

fn keys(versions: &[Version], parts: &[Binding]) -> BTreeSet<u32> {
    versions.iter().map(|it| key(it, parts)).collect()
}
