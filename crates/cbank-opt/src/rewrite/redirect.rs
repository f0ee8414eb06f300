//! The second half of staging: loads read the copy instead of the table.
//!
//! Every register that carries the table's address towards a staged load gets a shadow, which carries
//! the matching address in the copy. Each instruction that writes such a register is preceded by one
//! that writes its shadow. The original instructions stay, and ptxas drops those that are now unused.
//!
//! A banked copy stretches the table: a granule becomes a row. For reads of whole granules the shadow
//! is stretched too, so that a read costs one multiply-add. So it is for narrower reads from a
//! granule's start. For the others it is a plain offset, which each load splits into a row and a remainder.

use cbank_model::SHARED_ROW_BYTES;
use cbank_ptx::{Edits, Instruction, InstructionId, Operand, Register, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::copy_in::BUFFER;
use super::known_zeros::KnownZeros;
use super::{Lines, emit, guard_of, retarget};
use crate::choose::Staging;
use crate::load::Load;
use crate::origin::{Origin, Origins};
use crate::program::{Body, FunctionId, Program};

/// How far [`Redirector::quotient`] looks back. Compilers scale an index in two or three steps.
const MOST_SCALING_STEPS: u32 = 6;

/// One way to mirror a table's addresses: `start + offset * stretch`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Mirror {
    /// The number of the register that holds `start`.
    start: Option<usize>,
    stretch: u64,
}

struct Redirector<'r, 'p, 'a> {
    body: &'p Body<'a>,
    origins: Origins<'p, 'a>,
    known_zeros: KnownZeros<'p, 'a>,
    edits: &'r mut Edits,
    registers: usize,
    shadows: FxHashMap<(Mirror, Register), usize>,
    mirrored: FxHashMap<Mirror, FxHashSet<Value>>,
    quotients: FxHashMap<(InstructionId, u32), Option<usize>>,
}

pub(super) fn rewrite(
    program: &Program,
    kernel: FunctionId,
    staging: &Staging,
    offsets: &[u64],
    prologue: &mut Lines,
    edits: &mut Edits,
) {
    let body = program.body(kernel);
    let mut redirector = Redirector {
        body,
        origins: Origins::new(program, kernel),
        known_zeros: KnownZeros::new(body),
        edits,
        // The first registers hold where each copy starts for this lane.
        registers: offsets.len(),
        shadows: FxHashMap::default(),
        mirrored: FxHashMap::default(),
        quotients: FxHashMap::default(),
    };
    let mut starts = Lines::default();
    let loads: FxHashMap<_, _> = body.loads.iter().map(|it| (it.instruction, it)).collect();
    for (index, ((copy, sites), offset)) in staging.copies.iter().zip(offsets).enumerate() {
        let start = name(index);
        emit!(starts, "mov.u32 {start}, {BUFFER};");
        emit!(starts, "add.u32 {start}, {start}, {offset};");
        if let Some(granule) = copy.granule {
            let lane = name(redirector.fresh());
            emit!(starts, "mov.u32 {lane}, %laneid;");
            emit!(
                starts,
                "and.b32 {lane}, {lane}, {};",
                SHARED_ROW_BYTES / granule - 1
            );
            emit!(starts, "mad.lo.u32 {start}, {lane}, {granule}, {start};");
        }
        for (_, instruction) in sites {
            redirector.redirect(loads[instruction], index, copy.granule);
        }
    }
    emit!(prologue, ".reg .b32 %cbank_r<{}>;", redirector.registers);
    prologue.0.push_str(&starts.0);
}

fn name(register: usize) -> String {
    format!("%cbank_r{register}")
}

/// The low 32 bits of a product, as PTX writes a signed literal.
fn scaled(value: i64, factor: u64) -> i32 {
    value.wrapping_mul(factor as i64) as i32
}

impl Redirector<'_, '_, '_> {
    fn fresh(&mut self) -> usize {
        self.registers += 1;
        self.registers - 1
    }

    fn shadow(&mut self, mirror: Mirror, register: Register) -> String {
        let next = self.registers;
        let shadow = *self.shadows.entry((mirror, register)).or_insert(next);
        self.registers += usize::from(shadow == next);
        name(shadow)
    }

    fn redirect(&mut self, load: &Load, start: usize, granule: Option<u64>) {
        let base = load
            .register()
            .expect("only a load through a register is staged");
        let instruction = &self.body.code.instructions[load.instruction];
        let address = self.body.flow.value_before(load.instruction, base);
        let starts_granule = |redirector: &mut Self, granule: u64| {
            redirector.known_zeros.of(&mut redirector.origins, address) >= granule.ilog2()
        };
        // A load is aligned to its width, so one of a whole granule needs no proof.
        let is_whole = granule == Some(load.width.into());
        let split_by = granule.filter(|&granule| !is_whole && !starts_granule(self, granule));
        let stretched_by = granule.filter(|_| split_by.is_none());
        let mirror = Mirror {
            start: split_by.is_none().then_some(start),
            stretch: stretched_by.map_or(1, |it| SHARED_ROW_BYTES / it),
        };
        for (id, register) in self
            .origins
            .paths_to(address, self.mirrored.entry(mirror).or_default())
        {
            self.mirror_instruction(mirror, id, register);
        }
        let shadow = self.shadow(mirror, base);
        let within = stretched_by
            .filter(|_| !is_whole)
            .map_or(0, |it| load.offset & (it as i64 - 1));
        let offset = scaled(load.offset - within, mirror.stretch) + within as i32;
        let address = match split_by {
            None => format!("{shadow}+{offset}"),
            Some(granule) => {
                let [byte, row] = [self.fresh(), self.fresh()].map(name);
                let mut code = Lines::default();
                emit!(code, "add.s32 {byte}, {shadow}, {offset};");
                emit!(code, "shr.u32 {row}, {byte}, {};", granule.ilog2());
                emit!(code, "and.b32 {byte}, {byte}, {};", granule - 1);
                emit!(
                    code,
                    "mad.lo.u32 {row}, {row}, {SHARED_ROW_BYTES}, {};",
                    name(start)
                );
                emit!(code, "add.u32 {row}, {row}, {byte};");
                self.edits.insert(instruction.span.start, code.0);
                row
            }
        };
        retarget(self.body, instruction, ".shared", &address, self.edits);
    }

    /// The forms here are exactly those for which `origin` keeps a pointer a pointer.
    fn mirror_instruction(&mut self, mirror: Mirror, id: InstructionId, written: Register) {
        let instruction = &self.body.code.instructions[id];
        let sources = instruction.sources();
        let mut code = Lines::default();
        let mut pointers = Vec::new();
        for source in sources {
            pointers.push(self.pointer(mirror, id, source, &mut code));
        }
        let result = self.shadow(mirror, written);
        let last = match (instruction.opcode.name(), &pointers[..]) {
            ("mov", [Some(pointer)]) => format!("mov.u32 {result}, {pointer}"),
            ("selp", [Some(a), Some(b), _]) => {
                let condition = self.body.code.operand_text(instruction, 3);
                format!("selp.b32 {result}, {a}, {b}, {condition}")
            }
            (operation @ ("add" | "sub"), [Some(pointer), None] | [None, Some(pointer)]) => {
                let number = &sources[usize::from(pointers[0].is_some())];
                let (number, factor) = self.stretched(id, number, mirror.stretch, &mut code);
                let factor = if operation == "sub" { -factor } else { factor };
                format!("mad.lo.s32 {result}, {number}, {factor}, {pointer}")
            }
            ("mad", [None, None, Some(pointer)]) => {
                let product = self.product(instruction, &mut code);
                format!(
                    "mad.lo.s32 {result}, {product}, {}, {pointer}",
                    mirror.stretch
                )
            }
            _ => unreachable!("`{}` does not keep a pointer", instruction.opcode.text()),
        };
        emit!(code, "{}{last};", guard_of(self.body, instruction));
        self.edits.insert(instruction.span.start, code.0);
    }

    /// An operand's mirrored address, if it is an address.
    fn pointer(
        &mut self,
        mirror: Mirror,
        at: InstructionId,
        operand: &Operand,
        code: &mut Lines,
    ) -> Option<String> {
        if !matches!(self.origins.of_operand(at, operand), Origin::Pointer(_)) {
            return None;
        }
        let displacement = match (operand, operand.register()) {
            (_, Some(register)) => return Some(self.shadow(mirror, register)),
            (Operand::Displaced(_, offset), _) => scaled(*offset, mirror.stretch),
            _ => 0,
        };
        let (sum, start) = (
            name(self.fresh()),
            mirror.start.map_or("0".to_owned(), name),
        );
        emit!(code, "add.s32 {sum}, {start}, {displacement};");
        Some(sum)
    }

    /// A number and a factor whose product is the operand times `stretch`, in 32 bits.
    fn stretched(
        &mut self,
        at: InstructionId,
        operand: &Operand,
        stretch: u64,
        code: &mut Lines,
    ) -> (String, i64) {
        let granule_bits = (SHARED_ROW_BYTES / stretch).ilog2();
        let value = operand
            .register()
            .map(|it| self.body.flow.value_before(at, it));
        let rows = value
            .filter(|_| stretch > 1)
            .and_then(|it| self.quotient(it, granule_bits, 0));
        match rows {
            Some(rows) => (name(rows), SHARED_ROW_BYTES as i64),
            None => (
                self.low_word(&self.body.code.instructions[at], operand, code),
                stretch as i64,
            ),
        }
    }

    /// The low 32 bits of what a `mad` multiplies.
    fn product(&mut self, instruction: &Instruction, code: &mut Lines) -> String {
        let [a, b] = [0, 1].map(|at| self.low_word(instruction, &instruction.sources()[at], code));
        let product = name(self.fresh());
        emit!(code, "mul.lo.s32 {product}, {a}, {b};");
        product
    }

    /// The low 32 bits of one of an instruction's operands, which is 32 or 64 bits wide.
    fn low_word(
        &mut self,
        instruction: &Instruction,
        operand: &Operand,
        code: &mut Lines,
    ) -> String {
        if let Some(value) = operand.integer() {
            return (value as i32).to_string();
        }
        let index = instruction
            .operands
            .iter()
            .position(|it| std::ptr::eq(it, operand));
        let text = self.body.code.operand_text(instruction, index.unwrap_or(0));
        if operand
            .register()
            .is_none_or(|it| self.body.code.register_bytes(it) == 4)
        {
            return text.to_owned();
        }
        let low = name(self.fresh());
        emit!(code, "cvt.u32.u64 {low}, {text};");
        low
    }

    /// A register that holds `value >> bits`, if the value is proved to be a multiple of `1 << bits`.
    ///
    /// A compiler turns `table[x & 255]` into `(x << 2) & 1020`. This recovers `x & 255`, and computes it
    /// beside the original so that its inputs are at hand. Only the low `32 - bits` bits are right,
    /// which is enough, since the caller multiplies by more than `1 << bits`.
    fn quotient(&mut self, value: Value, bits: u32, steps: u32) -> Option<usize> {
        let Value::Assigned(id, written) = value else {
            return None;
        };
        if let Some(&known) = self.quotients.get(&(id, bits)) {
            return known;
        }
        let body = self.body;
        let instruction = &body.code.instructions[id];
        let source = instruction.sources().first()?;
        let register = source.register()?;
        let is_word = |register| matches!(body.code.register_bytes(register), 4 | 8);
        if instruction.guard.is_some()
            || steps > MOST_SCALING_STEPS
            || !is_word(register)
            || !is_word(written)
        {
            return None;
        }
        let inner = body.flow.value_before(id, register);
        let constant = instruction.sources().get(1).and_then(Operand::integer);
        let is_multiple = |it: &u64| it.trailing_zeros() >= bits;
        let mut code = Lines::default();
        let (operation, left, right) = match (instruction.opcode.text(), constant) {
            ("cvt.u64.u32" | "cvt.s64.s32" | "mov.b64" | "mov.u64", None)
                if instruction.operands[0].register().is_some() =>
            {
                return self.quotient(inner, bits, steps + 1);
            }
            ("mul.wide.u32" | "mul.wide.s32" | "mul.lo.s32" | "mul.lo.s64", Some(factor))
                if is_multiple(&factor) =>
            {
                (
                    "mul.lo.s32",
                    self.low_word(instruction, source, &mut code),
                    factor >> bits,
                )
            }
            ("shl.b32" | "shl.b64", Some(by @ 0..32)) if by >= u64::from(bits) => (
                "shl.b32",
                self.low_word(instruction, source, &mut code),
                by - u64::from(bits),
            ),
            ("and.b32" | "and.b64", Some(mask)) if is_multiple(&mask) => {
                let shifted = self
                    .quotient(inner, bits, steps + 1)
                    .map(name)
                    .unwrap_or_else(|| {
                        let (low, shifted) = (
                            self.low_word(instruction, source, &mut code),
                            name(self.fresh()),
                        );
                        emit!(code, "shr.u32 {shifted}, {low}, {bits};");
                        shifted
                    });
                ("and.b32", shifted, u64::from(mask as u32 >> bits))
            }
            _ => return None,
        };
        let result = self.fresh();
        emit!(
            code,
            "{operation} {}, {left}, {};",
            name(result),
            right as i32
        );
        self.edits.insert(instruction.span.start, code.0);
        self.quotients.insert((id, bits), Some(result));
        Some(result)
    }
}
