//! Keeps floating-point results the same.
//!
//! ptxas may fuse a `mul` and an `add` that have no rounding modifier, which rounds once instead of
//! twice. It fuses within a basic block, after unrolling. A rewrite changes how far it unrolls, so a
//! product that crosses from one block or iteration into another can be fused in one build and not in the
//! other. So can one that passes through the stack. Here such sums are found, and the two builds' machine code is compared at every sum.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use cbank_analysis::{Body, FunctionId, Program};
use cbank_ptx::{Instruction, InstructionId, Operand, Space};

use crate::assembler::machine::{Arithmetic, Machine, Unit};
use crate::emit::pins::{Pin, Pins};
use crate::plan::reason::Harm;
use crate::validate::faults::possible_fault;
use crate::validate::pairs::{self, Link, Pair};

/// The sums of a module under one rewrite, found as they are asked for.
pub(crate) struct Rounding<'p, 'a> {
    pub program: &'p Program<'p, 'a>,
    /// For each changed function, where the rewrite starts new basic blocks.
    splits: &'p BTreeMap<FunctionId, Vec<InstructionId>>,
    sums: Vec<OnceCell<Sums>>,
    pairs: Vec<OnceCell<Vec<Pair>>>,
    faults: Vec<OnceCell<Option<Harm>>>,
}

impl<'p, 'a> Rounding<'p, 'a> {
    pub fn new(
        program: &'p Program<'p, 'a>,
        splits: &'p BTreeMap<FunctionId, Vec<InstructionId>>,
    ) -> Self {
        let count = program.module.functions.len();
        Self {
            program,
            splits,
            sums: (0..count).map(|_| OnceCell::new()).collect(),
            pairs: (0..count).map(|_| OnceCell::new()).collect(),
            faults: vec![OnceCell::new(); count],
        }
    }

    /// The first pair of a changed function that the two builds may merge differently, by their code if that is known.
    /// Failing that, a place where ptxas may have a [fault](crate::validate::faults).
    pub fn merging(&self, function: FunctionId, units: Option<[&Unit; 2]>) -> Option<Harm> {
        self.splits.get(&function)?;
        let body = self.program.find_body(function)?;
        let pairs = self.pairs[function].get_or_init(|| pairs::find(body));
        let of_pairs = pairs.iter().find_map(|pair| {
            let line = body.code.instructions[pair.at].line;
            let is_back = units.zip(pair.evidence).is_some_and(|(units, operation)| {
                units.map(|it| it.operations.contains(&(line, operation))) == [false, true]
            });
            (is_back || pair.link == Link::Carried).then_some(line)
        });
        (of_pairs.or_else(|| scaled_unlike(body, units?)))
            .map(|line| Harm::Merging { line })
            .or_else(|| *self.faults[function].get_or_init(|| possible_fault(body)))
    }

    pub fn sums(&self, function: FunctionId) -> &Sums {
        self.sums[function].get_or_init(|| {
            let splits = self.splits.get(&function).map_or(&[][..], Vec::as_slice);
            let body = self.program.find_body(function);
            body.map(|it| Sums::find(it, splits)).unwrap_or_default()
        })
    }

    /// Pins what can be pinned in the changed functions. The rewrite that is compared must apply the pins.
    pub fn pin(&mut self, before: &[Machine]) -> Pins {
        let mut pins = Pins::new();
        if can_tell_lines(self.program, before) {
            for &id in self.splits.keys() {
                self.sums(id);
                let sums = self.sums[id].get_mut().expect("they were just found");
                pins.insert(id, sums.pin(self.program.body(id), before));
            }
        }
        pins.retain(|_, it| !it.is_empty());
        pins
    }
}

/// Whether there is machine code that shows what each line of the input became.
pub(crate) fn can_tell_lines(program: &Program, before: &[Machine]) -> bool {
    !before.is_empty() && before.iter().all(|it| it.has_lines) && !program.module.has_line_markers
}

/// The first line of which the two builds scale another share of the copies. ptxas takes a later factor of 1/8
/// to 8 into a product, which then cannot overflow or underflow in between. The factor may come from unrolling.
fn scaled_unlike(body: &Body, units: [&Unit; 2]) -> Option<u32> {
    let mut lines = body.code.instructions.iter().map(|it| it.line);
    lines.find(|line| {
        let [was, is] = units.map(|it| it.scalings.get(line).copied().unwrap_or(0));
        let [had, has] = units.map(|it| it.arithmetic.get(line).map_or(0, Vec::len));
        was * has != is * had
    })
}

/// The sums of one function that ptxas is free to fuse.
#[derive(Default)]
pub(crate) struct Sums {
    sums: Vec<Sum>,
    webs: Vec<Web>,
}

struct Sum {
    at: InstructionId,
    line: u32,
    precision: Precision,
    /// The webs of its operands that hold a product.
    products: Vec<usize>,
    /// The web of each of its two sources that is a register.
    sources: [Option<usize>; 2],
}

/// How much the machine code tells of a sum's rounding.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Precision {
    Full,
    /// ptxas may pack two of these into one instruction, which has the line of neither. So one can be pinned
    /// only if nothing was packed, and never compared.
    Half,
    /// The code for `f32x2` is not decoded.
    Paired,
}

/// Registers that copies connect.
#[derive(Default, Clone)]
struct Web {
    product_lines: Vec<u32>,
    /// Whether its value can cross the edge of a block.
    is_loose: bool,
}

/// The type of an arithmetic instruction on floats, if it leaves its rounding open.
fn open_float_type<'a>(instruction: &Instruction<'a>) -> Option<&'a str> {
    let (name, _) = instruction.opcode.types().next()?;
    let is_rounded = |modifier| matches!(modifier, "rn" | "rz" | "rm" | "rp");
    (name.contains('f') && !instruction.opcode.modifiers().any(is_rounded)).then_some(name)
}

/// An approximate division ends in a multiplication too.
pub(crate) fn is_product(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.name(), "mul" | "div") && open_float_type(instruction).is_some()
}

pub(crate) fn is_sum(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.name(), "add" | "sub") && open_float_type(instruction).is_some()
}

/// A conversion to the same type, such as `cvt.ftz.f32.f32`, which ptxas may drop.
fn is_idle_conversion(instruction: &Instruction) -> bool {
    let mut types = instruction.opcode.types();
    let rounds = instruction.opcode.modifiers().any(|it| it.starts_with('r'));
    instruction.opcode.name() == "cvt" && !rounds && types.next() == types.next()
}

/// Whether ptxas may keep what this load or store accesses in registers, so that it is only a copy.
/// A rewrite's generic load can stop it from doing so.
pub(super) fn accesses_stack(body: &Body, instruction: &Instruction) -> bool {
    let has_stack = || body.code.locals.iter().any(|it| it.space == Space::Local);
    matches!(instruction.opcode.name(), "ld" | "st")
        && instruction
            .opcode
            .space()
            .map_or_else(has_stack, |it| it == Space::Local)
}

/// The operands whose value ptxas can see through the instruction.
fn copied<'i, 'a>(instruction: &'i Instruction<'a>) -> &'i [Operand<'a>] {
    let sources = instruction.sources();
    match instruction.opcode.name() {
        "mov" | "neg" | "abs" => sources,
        "selp" => &sources[..sources.len().min(2)],
        "cvt" if is_idle_conversion(instruction) => sources,
        _ => &[],
    }
}

impl Sums {
    /// A rewrite starts a new basic block at each of `splits`, which are in rising order.
    pub fn find(body: &Body, splits: &[InstructionId]) -> Self {
        let instructions = &body.code.instructions;
        if !instructions.iter().any(is_sum) {
            return Self::default();
        }
        let web_of = connect_copies(body);
        let mut webs = vec![Web::default(); web_of.len()];
        webs[web_of[stack_of(body)]].is_loose = true;
        let mut written_in = vec![None; web_of.len()];
        for (id, instruction) in instructions.iter().enumerate() {
            let block = (body.flow.block_of(id)).zip(Some(splits.partition_point(|&it| it <= id)));
            for register in instruction.sources().iter().flat_map(Operand::registers) {
                webs[web_of[register.index()]].is_loose |= written_in[register.index()] != block;
            }
            for register in instruction.written() {
                written_in[register.index()] = block;
                let web = &mut webs[web_of[register.index()]];
                web.is_loose |= instruction.guard.is_some() || is_idle_conversion(instruction);
                web.product_lines
                    .extend(is_product(instruction).then_some(instruction.line));
            }
        }
        let sum = |(at, instruction): (InstructionId, &Instruction)| {
            let operands = instruction.sources().iter().flat_map(Operand::registers);
            let operands = operands.map(|register| web_of[register.index()]);
            let web = |source: usize| {
                Some(web_of[instruction.sources().get(source)?.register()?.index()])
            };
            Sum {
                at,
                sources: [0, 1].map(web),
                line: instruction.line,
                precision: match open_float_type(instruction) {
                    Some("f32" | "f64") => Precision::Full,
                    Some("f32x2") => Precision::Paired,
                    _ => Precision::Half,
                },
                products: operands
                    .filter(|&web| !webs[web].product_lines.is_empty())
                    .collect(),
            }
        };
        let sums = instructions
            .iter()
            .enumerate()
            .filter(|(_, it)| is_sum(it))
            .map(sum)
            .collect();
        Self { sums, webs }
    }

    fn is_loose(&self, sum: &Sum) -> bool {
        sum.products.iter().any(|&web| self.webs[web].is_loose)
    }

    /// Pins the sums that a rewrite could change, where nvcc's build tells how. Those need no comparing.
    pub fn pin(&mut self, body: &Body, before: &[Machine]) -> Vec<Pin> {
        let lines = |web: Option<usize>| web.map_or(&[][..], |it| &self.webs[it].product_lines);
        let has_code = |it: &Sum| {
            before
                .iter()
                .all(|machine| machine.units_with_arithmetic(it.line).next().is_some())
        };
        let mut halves = self
            .sums
            .iter()
            .filter(|it| it.precision == Precision::Half);
        let is_unpacked = halves.all(has_code);
        let is_open = |sum: &&Sum| {
            let is_decoded = sum.precision == Precision::Full
                || (sum.precision == Precision::Half && is_unpacked);
            is_decoded && self.is_loose(sum) && body.code.instructions[sum.at].is_known()
        };
        let open = self.sums.iter().filter(is_open);
        let pins: Vec<Pin> = open
            .filter_map(|it| Pin::of(body, it.at, it.sources.map(lines), before))
            .collect();
        (self.sums).retain(|sum| pins.binary_search_by_key(&sum.at, |pin| pin.sum).is_err());
        pins
    }

    /// The lines of the sums that cannot simply be rounded by themselves, and of their products.
    pub fn unsettled_lines(&self, before: &[Machine]) -> Vec<u32> {
        let was_fused = |line| {
            let mut units = before.iter().flat_map(|it| it.units_with_arithmetic(line));
            units.any(|unit| unit.arithmetic[&line].contains(&Arithmetic::Fused))
        };
        let sums = (self.sums.iter()).filter(|it| !it.products.is_empty() || was_fused(it.line));
        let webs = BTreeSet::from_iter(sums.clone().flat_map(|it| &it.products));
        let products = webs
            .into_iter()
            .flat_map(|&it| &self.webs[it].product_lines);
        sums.map(|it| it.line).chain(products.copied()).collect()
    }

    /// The first sum that could change, when there is no machine code to compare.
    pub fn unchecked(&self) -> Option<Harm> {
        let loose = self.sums.iter().find(|sum| self.is_loose(sum));
        loose.map(|sum| Harm::RoundingUnchecked { line: sum.line })
    }

    /// The first sum that the two builds may round differently.
    pub fn compare(&self, before: &Unit, after: &Unit) -> Option<Harm> {
        self.sums.iter().find_map(|sum| {
            let line = sum.line;
            match sum.precision == Precision::Full {
                true => (!self.is_same(sum, before, after)).then_some(Harm::Rounding { line }),
                false => self
                    .is_loose(sum)
                    .then_some(Harm::RoundingUnchecked { line }),
            }
        })
    }

    fn is_same(&self, sum: &Sum, before: &Unit, after: &Unit) -> bool {
        let code = |line| {
            [before, after].map(|it| it.arithmetic.get(&line).map_or(&[][..], Vec::as_slice))
        };
        let has = |line, kind| code(line).map(|code| code.contains(&kind));
        // A sum with no code of its own shares another's, which may be fused where it is not.
        let [was_shared, is_shared] = code(sum.line).map(<[_]>::is_empty);
        if was_shared != is_shared && self.is_loose(sum) {
            return false;
        }
        match has(sum.line, Arithmetic::Fused) {
            [false, false] => return true,
            [true, true] => {}
            _ => return false,
        }
        // Where only some copies of the sum are fused, the unrolling itself decides the result.
        let [old, new] = code(sum.line);
        if has(sum.line, Arithmetic::Add).contains(&true) && old != new {
            return false;
        }
        // Of two products only one is fused, and it is the one whose multiplication is gone.
        let contested = sum.products.iter().filter(|_| sum.products.len() > 1);
        contested.map(|&web| &self.webs[web]).all(|web| {
            web.product_lines.iter().all(|&line| {
                let ([old, new], [was, is]) = (code(line), has(line, Arithmetic::Multiply));
                was == is
                    && (!web.is_loose
                        || !is
                        || old == new
                        || self.is_never_fused(sum, web, before, after))
            })
        })
    }

    /// Whether the sum's other product is the fused one in every copy, in both builds.
    fn is_never_fused(&self, sum: &Sum, web: &Web, before: &Unit, after: &Unit) -> bool {
        let others = sum
            .products
            .iter()
            .map(|&it| &self.webs[it])
            .filter(|it| !std::ptr::eq(*it, web));
        let mut lines = others.flat_map(|other| &other.product_lines).peekable();
        let is_gone = |line| {
            [before, after]
                .iter()
                .all(|unit| !unit.arithmetic.contains_key(line))
        };
        lines.peek().is_some() && lines.all(is_gone)
    }
}

/// The whole stack counts as one more register.
fn stack_of(body: &Body) -> usize {
    body.code.register_count()
}

/// For each register, one register that stands for all those that copies connect it to.
fn connect_copies(body: &Body) -> Vec<usize> {
    fn find(parent: &mut [usize], mut at: usize) -> usize {
        while parent[at] != at {
            parent[at] = parent[parent[at]];
            at = parent[at];
        }
        at
    }
    let mut parent: Vec<usize> = (0..=stack_of(body)).collect();
    let mut connect = |a: usize, b: usize| {
        let [a, b] = [a, b].map(|it| find(&mut parent, it));
        parent[a] = b;
    };
    for instruction in &body.code.instructions {
        for source in copied(instruction).iter().flat_map(Operand::registers) {
            instruction
                .written()
                .for_each(|written| connect(source.index(), written.index()));
        }
        if accesses_stack(body, instruction) {
            let data = instruction
                .operands
                .iter()
                .filter(|it| !matches!(it, Operand::Address(..)));
            data.flat_map(Operand::registers)
                .for_each(|it| connect(it.index(), stack_of(body)));
        }
    }
    (0..parent.len()).map(|at| find(&mut parent, at)).collect()
}
