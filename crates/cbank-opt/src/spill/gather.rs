//! Guards the [reads that a spill could change](super::strays). No edit adds a line.
//!
//! Shadow registers repeat the address arithmetic with the tables where nvcc puts them. A read inside
//! one of its own tables is one load. Any other is gathered byte by byte, which is slow and rare.

use std::collections::BTreeSet;

use cbank_analysis::proof::{Origins, Root, View, converts_to_bank};
use cbank_analysis::{Base, FunctionId, Program};
use cbank_ptx::{Edits, Operand, Register, Symbol, Term};
use rustc_hash::FxHashSet;

use crate::access::kernel::Access;
use crate::emit::lines::{Lines, cached, emit, guard_of, load_opcode, shadow_instruction};
use crate::spill::choose::Spill;
use crate::spill::strays::{Strays, Stretch};

struct Emitter<'e, 'a> {
    program: &'e Program<'e, 'a>,
    spill: &'e Spill,
    strays: &'e Strays<'e>,
}

fn shadow(register: Register) -> String {
    format!("%cbank_bank{}", register.index())
}

pub(crate) fn guard_strays(program: &Program, spill: &Spill, strays: &Strays, edits: &mut Edits) {
    let emitter = Emitter {
        program,
        spill,
        strays,
    };
    for reads in strays.reads.chunk_by(|a, b| a.function == b.function) {
        emitter.shadow_addresses(reads[0].function, reads, edits);
        for read in reads {
            let span = program.instruction(read.site()).span;
            emitter.read(read).replace(program.module, span, edits);
        }
    }
}

impl Emitter<'_, '_> {
    fn start_of(&self, function: FunctionId, symbol: Symbol) -> u64 {
        let table = self.program.table(function, symbol);
        table.map_or(0, |it| self.strays.stretch_of(self.program, it).start)
    }

    fn shadow_addresses(&self, function: FunctionId, reads: &[&Access], edits: &mut Edits) {
        let (body, mut origins) = (
            self.program.body(function),
            Origins::new(View::of_banks(self.program, function)),
        );
        let (mut seen, mut written) = (FxHashSet::default(), BTreeSet::new());
        for (at, base) in reads
            .iter()
            .filter_map(|it| Some((it.load.instruction, it.load.register()?)))
        {
            for (id, register) in origins.paths_to(body.flow.value_before(at, base), &mut seen) {
                let instruction = &body.code.instructions[id];
                written.insert(register);
                if converts_to_bank(instruction) {
                    let guard = guard_of(body, instruction);
                    edits.insert(
                        instruction.span.start,
                        format!("{guard}mov.u64 {}, 0; ", shadow(register)),
                    );
                    continue;
                }
                let code = shadow_instruction(
                    body,
                    &mut origins,
                    (id, register),
                    shadow,
                    |operand, _, _| {
                        let (symbol, by) = match *operand {
                            Operand::Displaced(symbol, by) => (symbol, by),
                            Operand::Plain(Term::Symbol(symbol)) => (symbol, 0),
                            _ => unreachable!("an address is a register or a symbol"),
                        };
                        (self.start_of(function, symbol) as i64)
                            .wrapping_add(by)
                            .to_string()
                    },
                );
                edits.insert(instruction.span.start, code.on_one_line());
            }
        }
        let opening = self.program.body_start(function);
        for register in written {
            let bits = 8 * body.code.register_bytes(register);
            edits.insert(opening, format!(" .reg .b{bits} {};", shadow(register)));
        }
    }

    fn read(&self, read: &Access) -> Lines {
        let (body, instruction) = (
            self.program.body(read.function),
            self.program.instruction(read.site()),
        );
        let (load, mut code) = (read.load, Lines::default());
        emit!(
            code,
            "{{ .reg .pred %cbank_inside, %cbank_found; .reg .b32 %cbank_at, %cbank_offset;"
        );
        emit!(code, ".reg .b64 %cbank_from, %cbank_start, %cbank_bytes;");
        match load.base {
            Base::Register(base) => {
                let bits = 8 * body.code.register_bytes(base);
                emit!(code, "cvt.u32.u{bits} %cbank_at, {};", shadow(base));
            }
            Base::Symbol(symbol) => emit!(
                code,
                "mov.u32 %cbank_at, {};",
                self.start_of(read.function, symbol)
            ),
            Base::Unusual => unreachable!("such a read has no origin"),
        }
        emit!(
            code,
            "add.s32 %cbank_at, %cbank_at, {};",
            load.offset as i32
        );
        if let (Base::Register(base), true) =
            (load.base, read.origin.roots().contains(&Root::Converted))
        {
            // The table behind a caller's pointer is not known, so the distance from it can only wrap.
            let (guard, opcode) = (
                guard_of(body, instruction),
                load_opcode(instruction, cached(self.program.module)),
            );
            emit!(
                code,
                "sub.s64 %cbank_from, {}, {};",
                body.code.register_name(base),
                shadow(base)
            );
            emit!(code, "mad.wide.s32 %cbank_from, %cbank_at, 1, %cbank_from;");
            emit!(
                code,
                "{guard}{opcode} {}, [%cbank_from]; }}",
                body.code.operand_text(instruction, 0)
            );
            return code;
        }
        if let Some(guard) = instruction.guard {
            let not = if guard.negated { "" } else { "!" };
            emit!(
                code,
                "@{not}{} bra $cbank_read;",
                body.code.register_name(guard.predicate)
            );
        }
        let tables = read.origin.roots().iter().filter_map(|root| root.object());
        let own: Vec<Stretch> = tables
            .map(|it| self.strays.stretch_of(self.program, it))
            .collect();
        self.locate(&own, load.width, &mut code);
        if !read.extent.is_aligned || read.extent.piece < load.width {
            emit!(
                code,
                "and.b64 %cbank_start, %cbank_from, {};",
                load.width - 1
            );
            emit!(
                code,
                "setp.eq.and.u64 %cbank_found, %cbank_start, 0, %cbank_found;"
            );
        }
        if (read.origin.roots().iter()).any(|&root| self.spill.leaves_bank(root)) {
            let opcode = load_opcode(instruction, cached(self.program.module));
            emit!(
                code,
                "@%cbank_found {opcode} {}, [%cbank_from];",
                body.code.operand_text(instruction, 0)
            );
        } else {
            let unguarded = &self.program.module.source
                [instruction.opcode_span.start as usize..instruction.span.end as usize];
            emit!(code, "@%cbank_found {unguarded}");
        }
        emit!(code, "@%cbank_found bra $cbank_read;");
        self.gather(
            read,
            if self.strays.bank.is_empty() {
                &own
            } else {
                &self.strays.bank
            },
            &mut code,
        );
        emit!(code, "$cbank_read: }}");
        code
    }

    /// Sets `%cbank_found` if one stretch holds all `width` bytes at `%cbank_at`, and `%cbank_from` to
    /// their generic address.
    fn locate(&self, stretches: &[Stretch], width: u32, code: &mut Lines) {
        emit!(code, "mov.pred %cbank_found, 0; mov.u64 %cbank_from, 0;");
        for stretch in stretches {
            let is_spilled = self.spill.moved.contains(&Root::Object(stretch.first));
            let space = if is_spilled { "global" } else { "const" };
            let count = (stretch.bytes + 1)
                .saturating_sub(width.into())
                .min(u32::MAX.into());
            emit!(
                code,
                "cvta.{space}.u64 %cbank_start, {};",
                self.program.declaration(stretch.first).name
            );
            emit!(code, "sub.s32 %cbank_offset, %cbank_at, {};", stretch.start);
            emit!(code, "setp.lt.u32 %cbank_inside, %cbank_offset, {count};");
            emit!(
                code,
                "mad.wide.u32 %cbank_start, %cbank_offset, 1, %cbank_start;"
            );
            emit!(
                code,
                "selp.b64 %cbank_from, %cbank_start, %cbank_from, %cbank_inside;"
            );
            emit!(code, "or.pred %cbank_found, %cbank_found, %cbank_inside;");
        }
    }

    /// Reads each element from its last byte to its first. A byte that no table holds is 0.
    fn gather(&self, read: &Access, stretches: &[Stretch], code: &mut Lines) {
        let (body, instruction) = (
            self.program.body(read.function),
            self.program.instruction(read.site()),
        );
        let (name, bytes) = instruction
            .opcode
            .types()
            .next()
            .expect("a load with a width has a type");
        emit!(
            code,
            ".reg .b32 %cbank_first; mov.u32 %cbank_first, %cbank_at;"
        );
        // One register can hold a whole vector, or 128 bits. It is put together from parts.
        let whole = (instruction.operands[0].register()).filter(|_| read.load.width > bytes.min(8));
        let bytes = bytes.min(8);
        let parts =
            Vec::from_iter((0..read.load.width / bytes).map(|it| format!("%cbank_part{it}")));
        let results: Vec<Option<(&str, u32)>> = match whole {
            Some(_) => {
                emit!(code, ".reg .b{} %cbank_part<{}>;", 8 * bytes, parts.len());
                parts.iter().map(|it| Some((&**it, 8 * bytes))).collect()
            }
            None => (instruction.operands[0].terms())
                .map(|term| match term {
                    Term::Register(it) => Some((
                        body.code.register_name(it),
                        8 * body.code.register_bytes(it),
                    )),
                    _ => None,
                })
                .collect(),
        };
        for (index, result) in (0..).zip(results) {
            let Some((result, bits)) = result else {
                continue;
            };
            emit!(
                code,
                "add.s32 %cbank_at, %cbank_first, {}; mov.u64 %cbank_bytes, 0;",
                (index + 1) * bytes
            );
            emit!(
                code,
                "$cbank_byte{index}: .pragma \"nounroll\"; sub.s32 %cbank_at, %cbank_at, 1;"
            );
            self.locate(stretches, 1, code);
            emit!(
                code,
                "mov.u64 %cbank_start, 0; @%cbank_found ld.u8 %cbank_start, [%cbank_from];"
            );
            emit!(
                code,
                "mad.lo.u64 %cbank_bytes, %cbank_bytes, 256, %cbank_start;"
            );
            emit!(code, "sub.s32 %cbank_offset, %cbank_at, %cbank_first;");
            emit!(
                code,
                "setp.ne.u32 %cbank_inside, %cbank_offset, {};",
                index * bytes
            );
            emit!(code, "@%cbank_inside bra $cbank_byte{index};");
            let (sign, from) = (if name.starts_with('s') { 's' } else { 'u' }, 8 * bytes);
            match bits {
                8 => emit!(code, "cvt.u8.u64 {result}, %cbank_bytes;"),
                _ => {
                    emit!(code, "{{ .reg .b{bits} %cbank_element;");
                    emit!(
                        code,
                        "cvt.{sign}{bits}.{sign}{from} %cbank_element, %cbank_bytes;"
                    );
                    emit!(code, "mov.b{bits} {result}, %cbank_element; }}");
                }
            }
        }
        if let Some(whole) = whole {
            let shape = match name {
                "b128" => "b128".to_owned(),
                _ => format!("v{}.b{}", parts.len(), 8 * bytes),
            };
            emit!(
                code,
                "mov.{shape} {}, {{{}}};",
                body.code.register_name(whole),
                parts.join(", ")
            );
        }
    }
}
