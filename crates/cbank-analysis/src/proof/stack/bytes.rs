//! Follows each byte of a stored value back to a literal or to a load.

use cbank_ptx::{Instruction, InstructionId, Operand, Space, Term, Value};
use smallvec::SmallVec;

use crate::proof::view::View;

/// Compilers pack eight bytes into a word in about this many instructions.
const MOST_STEPS: u32 = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Byte {
    /// Nothing assigned it, as with padding.
    Undefined,
    Literal(u8),
    /// The byte at this offset from the address of this load.
    Loaded(InstructionId, i64),
    Computed,
}

/// Lowest first.
type Word = [Byte; 8];

const ZERO: Byte = Byte::Literal(0);

/// The bytes that an `st` writes, in the order of their addresses.
pub(super) fn stored_by(view: View, store: InstructionId) -> SmallVec<[Byte; 16]> {
    let instruction = &view.body.code.instructions[store];
    let width = instruction.opcode.access_bytes().unwrap_or(0) as usize;
    let element = instruction
        .opcode
        .types()
        .next()
        .map_or(0, |it| it.1 as usize);
    let mut bytes = SmallVec::new();
    for index in (0..instruction.operands[1].terms().count()).filter(|_| element <= 8) {
        let mut tracer = Tracer {
            view,
            steps_left: MOST_STEPS,
        };
        bytes.extend_from_slice(&tracer.element(store, 1, index)[..element]);
    }
    if bytes.len() != width {
        bytes = SmallVec::from_elem(Byte::Computed, width);
    }
    bytes
}

struct Tracer<'t, 'a> {
    view: View<'t, 'a>,
    steps_left: u32,
}

impl Tracer<'_, '_> {
    /// One operand of an instruction, or one element of it if it is a list.
    fn element(&mut self, at: InstructionId, operand: usize, index: usize) -> Word {
        let instruction = &self.view.body.code.instructions[at];
        let term = match &instruction.operands[operand] {
            Operand::Plain(term) => Some(*term),
            Operand::List(terms) => terms.get(index).copied(),
            _ => None,
        };
        let word = match term {
            Some(Term::Integer(number)) if !is_float(instruction) => Some(literal(number)),
            Some(Term::Float) => {
                let text = self.view.body.code.operand_text(instruction, operand);
                let text = text.trim_matches(['{', '}']).split(',').nth(index);
                text.and_then(|it| float_bits(it.trim(), instruction))
                    .map(literal)
            }
            Some(Term::Register(register)) => {
                self.value(self.view.body.flow.value_before(at, register))
            }
            _ => None,
        };
        word.unwrap_or([Byte::Computed; 8])
    }

    fn value(&mut self, value: Value) -> Option<Word> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        let (at, register) = match value {
            Value::Assigned(at, register) => (at, register),
            // A function's parameter can arrive in a register.
            Value::Initial(_) => {
                let mut params = self.view.program.function(self.view.function).params.iter();
                return params
                    .all(|it| it.space == Space::Param)
                    .then_some([Byte::Undefined; 8]);
            }
            Value::Merged(..) => return None,
        };
        let instruction = &self.view.body.code.instructions[at];
        let opcode = instruction.opcode;
        if instruction.guard.is_some() || !instruction.is_known() {
            return None;
        }
        let (name, size) = opcode.types().next()?;
        let size = Some(size as usize).filter(|&it| it <= 8)?;
        let results = instruction.operands[0].terms().count();
        let part = match &instruction.operands[0] {
            Operand::Plain(_) | Operand::List(_) => instruction.operands[0]
                .terms()
                .position(|it| it == Term::Register(register))?,
            _ => return None,
        };
        let bytes_in = |operand: usize| {
            let bits = instruction.operands.get(operand)?.integer()?;
            (bits.is_multiple_of(8) && bits <= 64).then_some(bits as usize / 8)
        };
        let is_bare = opcode.modifiers().count() == opcode.types().count();
        let mut source = |operand| self.element(at, operand, 0);
        let word = match opcode.name() {
            "ld" if results * size == opcode.access_bytes()? as usize => {
                std::array::from_fn(|it| Byte::Loaded(at, (part * size + it) as i64))
            }
            _ if !is_bare => return None,
            "mov" => match instruction.operands[1].terms().count() {
                1 => shifted(source(1), (part * size / results) as isize, size),
                parts => {
                    let words: Vec<Word> = (0..parts).map(|it| self.element(at, 1, it)).collect();
                    let each = Some(size / parts).filter(|&it| it > 0)?;
                    std::array::from_fn(|it| {
                        words.get(it / each).map_or(ZERO, |word| word[it % each])
                    })
                }
            },
            "cvt" if !is_float(instruction) => {
                let (from, size) = opcode.types().next_back()?;
                extended(source(1), size as usize, from.starts_with('s'))
            }
            "shl" => shifted(source(1), -(bytes_in(2)? as isize), size),
            "shr" if !name.starts_with('s') => shifted(source(1), bytes_in(2)? as isize, size),
            "and" | "or" => {
                let (a, b) = (source(1), source(2));
                std::array::from_fn(|it| combined(a[it], b[it], opcode.name() == "and"))
            }
            "prmt" => {
                let (words, selector) =
                    ([source(1), source(2)], instruction.operands[3].integer()?);
                let pick = |nibble: usize| {
                    words
                        .get(nibble / 4)
                        .map_or(Byte::Computed, |word| word[nibble % 4])
                };
                std::array::from_fn(|it| pick(selector as usize >> (4 * it) & 15))
            }
            "bfi" => {
                let (field, base, start, length) =
                    (source(1), source(2), bytes_in(3)?, bytes_in(4)?);
                std::array::from_fn(|it| {
                    if (start..start + length).contains(&it) {
                        field[it - start]
                    } else {
                        base[it]
                    }
                })
            }
            _ => return None,
        };
        // A register that is wider than the type holds the result's extension.
        Some(extended(word, size, name.starts_with('s')))
    }
}

fn is_float(instruction: &Instruction) -> bool {
    instruction
        .opcode
        .types()
        .any(|(name, _)| name.contains('f'))
}

fn literal(number: u64) -> Word {
    number.to_le_bytes().map(Byte::Literal)
}

/// The bits of `0f3F800000` or `0d3FF0000000000000`, if that has the size of the instruction's type.
fn float_bits(text: &str, instruction: &Instruction) -> Option<u64> {
    let (prefix, digits) = text.split_at_checked(2)?;
    match (prefix, instruction.opcode.types().next()?.0) {
        ("0f" | "0F", "f32") | ("0d" | "0D", "f64") => u64::from_str_radix(digits, 16).ok(),
        ("0f" | "0F", "b32") | ("0d" | "0D", "b64")
            if instruction.operands[1].terms().count() == 1
                || instruction.opcode.name() == "st" =>
        {
            u64::from_str_radix(digits, 16).ok()
        }
        _ => None,
    }
}

/// A word of `size` bytes, shifted right by `by` bytes.
fn shifted(word: Word, by: isize, size: usize) -> Word {
    std::array::from_fn(|it| {
        it.checked_add_signed(by)
            .filter(|&it| it < size)
            .map_or(ZERO, |it| word[it])
    })
}

fn extended(mut word: Word, size: usize, is_signed: bool) -> Word {
    let fill = match word[size.clamp(1, 8) - 1] {
        _ if !is_signed => ZERO,
        Byte::Literal(top) => Byte::Literal(((top as i8) >> 7) as u8),
        _ => Byte::Computed,
    };
    word[size.min(8)..].fill(fill);
    word
}

fn combined(a: Byte, b: Byte, is_and: bool) -> Byte {
    let (keeps, absorbs) = if is_and { (0xff, 0) } else { (0, 0xff) };
    match (a, b) {
        (Byte::Literal(a), Byte::Literal(b)) => Byte::Literal(if is_and { a & b } else { a | b }),
        (Byte::Literal(mask), other) | (other, Byte::Literal(mask)) if mask == keeps => other,
        (Byte::Literal(mask), _) | (_, Byte::Literal(mask)) if mask == absorbs => {
            Byte::Literal(mask)
        }
        _ => Byte::Computed,
    }
}
