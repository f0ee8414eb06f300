//! What ptxas made of a module, for one architecture.

use std::collections::BTreeMap;
use std::rc::Rc;

use cbank_binary::Cubin;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::assembler::assembly::Assembly;
use crate::error::{Error, ErrorKind};

/// On sm_90, the opcode of `ULDC c[bank][UR]`.
const UNIFORM_INDEXED_LOAD: u16 = 0xabb;

/// From sm_70 on, the low nine bits of the opcode of `MUFU`, which approximates a function.
const APPROXIMATION: u16 = 0x108;

/// From sm_70 on, those of `FMUL`.
const SINGLE_PRODUCT: u16 = 0x020;

/// From sm_70 on, an opcode whose low nine bits are below this is a move, a comparison, logic or an integer addition.
const FIRST_MULTIPLIER_OPERATION: u16 = 0x020;

/// From sm_70 on, the opcodes of `LDL` and `STL`.
const LOCAL_ACCESSES: [u16; 2] = [0x983, 0x387];

/// The number of `RZ`, the register that always holds 0.
const ZERO_REGISTER: u8 = 255;

/// The kinds of floating-point instruction that a contraction chooses between.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Multiply,
    Add,
    Fused,
}

impl Arithmetic {
    /// From sm_70 on, an opcode's low nine bits name the operation. Each line lists single, double and half
    /// precision, and the uniform form that sm_120 added.
    fn of(instruction: &cbank_binary::Instruction) -> Option<Self> {
        match instruction.opcode & 0x1ff {
            SINGLE_PRODUCT | 0x028 | 0x032 | 0x056 => Some(Self::Multiply),
            0x021 | 0x029 | 0x030 | 0x054 => Some(Self::Add),
            0x023 | 0x02b | 0x055 => Some(Self::Fused),
            0x031 | 0x035 => Self::of_half_fma(instruction),
            _ => None,
        }
    }

    /// To use an idle pipe, ptxas also makes an `HFMA2` of a move, a product or a sum: `-RZ * RZ + immediate`,
    /// `a * b - RZ` or `a * 1 + c`.
    fn of_half_fma(instruction: &cbank_binary::Instruction) -> Option<Self> {
        let (form, word) = (instruction.opcode >> 9, instruction.word);
        let is_zero_at = |bit: u32| (word >> bit) as u8 == ZERO_REGISTER;
        let (is_addend_negated, is_bfloat) = (word >> 84 & 1 == 1, word >> 85 & 1 == 1);
        let ones = if is_bfloat { 0x3f80_3f80 } else { 0x3c00_3c00 };
        // The register at bit 64 is the second factor in forms 2, 3 and 7, and the addend in the others.
        match form {
            2 if is_zero_at(24) && is_zero_at(64) => None,
            1 | 4..=6 if is_zero_at(64) && is_addend_negated => Some(Self::Multiply),
            4 if (word >> 32) as u32 == ones => Some(Self::Add),
            _ => Some(Self::Fused),
        }
    }
}

/// The kinds of instruction that vanish where ptxas [merges a pair](crate::validate::pairs).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Reciprocal,
    UnscaledProduct,
    /// A comparison of floats, a minimum, a maximum or a selection.
    Choice,
}

impl Operation {
    /// From sm_70 on, bits 74 to 77 name the function of a `MUFU`.
    fn of(instruction: &cbank_binary::Instruction) -> Option<Self> {
        match instruction.opcode & 0x1ff {
            APPROXIMATION if instruction.word >> 74 & 15 == 4 => Some(Self::Reciprocal),
            SINGLE_PRODUCT if !is_scaled_product(instruction) => Some(Self::UnscaledProduct),
            0x008..=0x00b | 0x033 | 0x034 | 0x040 => Some(Self::Choice),
            _ => None,
        }
    }
}

/// From sm_70 on, bits 84 to 86 hold the scale of an `FMUL`.
fn is_scaled_product(instruction: &cbank_binary::Instruction) -> bool {
    instruction.opcode & 0x1ff == SINGLE_PRODUCT && instruction.word >> 84 & 7 != 4
}

/// A kernel with its callees, or in relocatable code one function.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Unit {
    pub is_kernel: bool,
    pub registers: u32,
    pub shared_bytes: u64,
    /// The frame of each function in it.
    pub frames: BTreeMap<String, u64>,
    pub spill_bytes: u64,
    /// For each load and store of local memory, the lines of the input before and after it. A spill has
    /// no line of its own.
    pub local_accesses: Vec<[u32; 2]>,
    /// What each line of the input became, in the order of the code.
    pub arithmetic: FxHashMap<u32, Vec<Arithmetic>>,
    /// For each instruction, its line of the input, and whether the ALU runs it.
    pub issued: Vec<(u32, bool)>,
    /// How many multiplications of each line also scale their result by a power of two.
    pub scalings: FxHashMap<u32, usize>,
    /// The lines of the input that have each of these.
    pub operations: FxHashSet<(u32, Operation)>,
    /// How many approximations each line of the input leaves to the hardware.
    pub approximations: FxHashMap<u32, u32>,
    /// The lines of the input that became a load through a uniform register.
    uniform_indexed_lines: FxHashSet<u32>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Machine {
    pub arch: u32,
    /// Whether it only forecasts what a driver will make.
    pub is_jit: bool,
    pub is_relocatable: bool,
    /// Whether the instructions could be decoded and tied to lines.
    pub has_lines: bool,
    /// Whether `-maxrregcount` limits its registers.
    pub has_register_flag: bool,
    /// Where each table lies in the bank.
    pub bank: Rc<BTreeMap<String, u64>>,
    pub units: BTreeMap<String, Rc<Unit>>,
    uniform_indexed_lines: FxHashSet<u32>,
    arithmetic_units: FxHashMap<u32, Vec<String>>,
}

/// Reads what became of a text, whose lines `input_line` maps to the input's. A failure is of the given kind.
pub(crate) fn read_machines(
    assembled: Result<Vec<Assembly>, String>,
    input_line: impl Fn(u32) -> Option<u32>,
    failure: ErrorKind,
) -> Result<Vec<Machine>, Error> {
    let subject = if failure == ErrorKind::InputRejected {
        "the input"
    } else {
        "the rewrite"
    };
    let fail =
        |line, cause: &str| Error::new(failure, line, format!("ptxas rejects {subject}: {cause}"));
    let assemblies = assembled.map_err(|log| {
        let (line, cause) = first_error(&log);
        fail(line.and_then(&input_line), cause)
    })?;
    if assemblies.is_empty() {
        return Err(Error::new(
            ErrorKind::BadOption,
            None,
            "the assembler has no target",
        ));
    }
    let read = |assembly| Machine::read(assembly, &input_line);
    let machines = assemblies.iter().map(read).collect::<Result<_, _>>();
    machines.map_err(|error| {
        Error::new(
            failure,
            None,
            format!("cannot read what ptxas made: {error}"),
        )
    })
}

/// Picks the first complaint out of a log, such as `ptxas in.ptx, line 7; error   : Unknown symbol`.
fn first_error(log: &str) -> (Option<u32>, &str) {
    let complaint = log.lines().find_map(|line| {
        let (place, cause) = line
            .split_once("error   :")
            .or_else(|| line.split_once("fatal   :"))?;
        let number = place
            .rsplit_once(", line ")
            .and_then(|(_, it)| it.trim_end_matches([';', ' ']).parse().ok());
        Some((number, cause.trim()))
    });
    complaint.unwrap_or((None, log.lines().last().unwrap_or_default()))
}

impl Machine {
    fn read(
        assembly: &Assembly,
        input_line: impl Fn(u32) -> Option<u32>,
    ) -> Result<Self, cbank_binary::Error> {
        let cubin = Cubin::parse(&assembly.cubin)?;
        let unit = |function: &cbank_binary::Function| Unit {
            is_kernel: function.is_kernel,
            registers: function.registers,
            shared_bytes: function.shared_bytes.into(),
            ..Unit::default()
        };
        let mut units: Vec<Unit> = cubin.functions().iter().map(unit).collect();
        let mut has_lines = false;
        let mut unplaced: Vec<(usize, u32)> = Vec::new();
        for instruction in cubin.instructions()? {
            let Some(line) = instruction.ptx_line.and_then(&input_line) else {
                continue;
            };
            has_lines = true;
            let is_for_alu = instruction.opcode & 0x1ff < FIRST_MULTIPLIER_OPERATION;
            units[instruction.function].issued.push((line, is_for_alu));
            if LOCAL_ACCESSES.contains(&instruction.opcode) {
                unplaced.push((instruction.function, line));
                continue;
            }
            for (function, before) in unplaced.drain(..) {
                units[function].local_accesses.push([before, line]);
            }
            let operation = Operation::of(&instruction).map(|it| (line, it));
            units[instruction.function].operations.extend(operation);
            if is_scaled_product(&instruction) {
                *units[instruction.function]
                    .scalings
                    .entry(line)
                    .or_default() += 1;
            }
            if instruction.opcode == UNIFORM_INDEXED_LOAD {
                units[instruction.function]
                    .uniform_indexed_lines
                    .insert(line);
            } else if instruction.opcode & 0x1ff == APPROXIMATION {
                *(units[instruction.function].approximations.entry(line)).or_default() += 1;
            } else if let Some(kind) = Arithmetic::of(&instruction) {
                units[instruction.function]
                    .arithmetic
                    .entry(line)
                    .or_default()
                    .push(kind);
            }
        }
        let names = cubin
            .functions()
            .iter()
            .map(|function| function.name.to_string());
        let mut units: BTreeMap<String, Unit> = names.zip(units).collect();
        read_frames(&mut units, &assembly.log);
        for (kernel, registers) in &assembly.registers {
            (units.entry(kernel.clone())).and_modify(|it| it.registers = *registers);
        }
        let tables = cubin.bank_symbols().into_iter();
        let mut machine = Self {
            arch: cubin.arch(),
            is_jit: assembly.is_jit,
            is_relocatable: cubin.is_relocatable(),
            has_lines,
            has_register_flag: assembly.log.contains("maxrregcount"),
            bank: Rc::new(tables.map(|it| (it.name.to_owned(), it.offset)).collect()),
            units: BTreeMap::new(),
            uniform_indexed_lines: FxHashSet::default(),
            arithmetic_units: FxHashMap::default(),
        };
        for (name, unit) in units {
            machine.add(name, Rc::new(unit));
        }
        Ok(machine)
    }

    fn add(&mut self, name: String, unit: Rc<Unit>) {
        for &line in unit.arithmetic.keys() {
            let names = self.arithmetic_units.entry(line).or_default();
            names.push(name.clone());
        }
        (self.uniform_indexed_lines).extend(&unit.uniform_indexed_lines);
        self.units.insert(name, unit);
    }

    /// The same with only the units of these functions.
    pub fn only<'n>(&self, functions: impl IntoIterator<Item = &'n str>) -> Self {
        let mut part = Self {
            bank: self.bank.clone(),
            units: BTreeMap::new(),
            uniform_indexed_lines: FxHashSet::default(),
            arithmetic_units: FxHashMap::default(),
            ..*self
        };
        for function in functions {
            if let Some(unit) = self.units.get(function) {
                part.add(function.to_owned(), unit.clone());
            }
        }
        part
    }

    /// Whether another part of the module was assembled for the same target, and with the same bank.
    pub fn can_join(&self, other: &Self) -> bool {
        let target = |it: &Self| (it.arch, it.is_jit, it.is_relocatable);
        target(self) == target(other) && self.bank == other.bank
    }

    /// Adds the units of another part of the module.
    pub fn join(&mut self, other: &Self) {
        self.has_lines |= other.has_lines;
        self.has_register_flag |= other.has_register_flag;
        for (name, unit) in &other.units {
            self.add(name.clone(), unit.clone());
        }
    }

    /// Whether a function has a stack frame anywhere, or the assembler does not say.
    pub fn may_have_frame(&self, function: &str) -> bool {
        let mut frames = self
            .units
            .values()
            .filter_map(|it| it.frames.get(function))
            .peekable();
        frames.peek().is_none() || frames.any(|&bytes| bytes > 0)
    }

    /// The kernels or functions in which a line became floating-point arithmetic.
    pub fn units_with_arithmetic(&self, line: u32) -> impl Iterator<Item = &Unit> {
        let names = self.arithmetic_units.get(&line).into_iter().flatten();
        names.map(|name| &*self.units[name])
    }

    pub fn reads_through_uniform_register(&self, line: u32) -> bool {
        self.uniform_indexed_lines.contains(&line)
    }
}

/// Only the log counts spills. There a callee that was built into a kernel follows that kernel.
fn read_frames(units: &mut BTreeMap<String, Unit>, log: &str) {
    let mut owner = "";
    for entry in log.split("Function properties for ").skip(1) {
        let mut words = entry.split_whitespace();
        let function = words.next().unwrap_or_default();
        // `16 bytes stack frame, 12 bytes spill stores, 12 bytes spill loads`
        let mut numbers = words.step_by(4).map_while(|word| word.parse::<u64>().ok());
        if units.contains_key(function) {
            owner = function;
        }
        if let Some(unit) = units.get_mut(owner) {
            unit.frames
                .insert(function.to_owned(), numbers.next().unwrap_or(0));
            unit.spill_bytes += numbers.take(2).sum::<u64>();
        }
    }
}
