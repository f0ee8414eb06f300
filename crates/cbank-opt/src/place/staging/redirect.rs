//! The second half of staging: loads read the copy instead of the table.
//!
//! Every register that carries the table's address towards a staged load gets a shadow, which carries
//! the matching address in the copy. Each instruction that writes such a register is preceded by one
//! that writes its shadow. The original instructions stay, and ptxas drops those that are now unused.
//!
//! A banked copy stretches the table: a granule becomes a row. Where a read's place in its granule is
//! known, the shadow is stretched too, so that the address costs one instruction. For the other reads
//! it is a plain offset, which each load splits into a row and a remainder.

use cbank_analysis::proof::{Field, Lookup, Origin, Ranges};
use cbank_analysis::{Body, Load};
use cbank_ptx::{Edits, InstructionId, Operand, Register, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::emit::lines::{Lines, Target, emit, guard_of};
use crate::place::indices::Indices;
use crate::place::loads::Loads;
use crate::place::rewriter::Rewriter;
use crate::place::staging::layout::{Rows, Staging};
use crate::place::staging::quartet::emit_quartet;

/// One way to mirror a table's addresses: `start + offset * stretch`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Mirror {
    /// The copy whose start it is, unless it is 0.
    copy: Option<usize>,
    stretch: u64,
}

struct Redirector<'r, 'p, 'a> {
    body: &'p Body<'a>,
    ranges: Ranges<'p, 'a>,
    indices: &'r mut Indices<'p, 'a>,
    loads: &'r Loads<'r, 'a>,
    edits: &'r mut Edits,
    /// For each copy, where this lane would find the table's first byte if the copy began with that.
    starts: FxHashMap<usize, String>,
    shadows: FxHashMap<(Mirror, Register), String>,
    mirrored: FxHashMap<Mirror, FxHashSet<Value>>,
}

pub(crate) fn redirect(rewriter: &mut Rewriter, staging: &Staging) {
    let Rewriter {
        view,
        loads,
        indices,
        prologue: setup,
        edits,
    } = rewriter;
    let body = view.body;
    let mut looked_up = FxHashSet::default();
    if let Some(quartet) = &staging.quartet
        && let Some(lookups) = quartet.lookups.get(&view.function)
    {
        emit_quartet(*view, (staging, quartet), indices, loads, setup, edits);
        looked_up.extend(lookups.iter().flatten().map(|it| it.0.instruction));
    }
    let mut redirector = Redirector {
        body,
        ranges: Ranges::new(*view),
        indices,
        loads,
        edits,
        starts: FxHashMap::default(),
        shadows: FxHashMap::default(),
        mirrored: FxHashMap::default(),
    };
    let copies = staging.copies.iter().enumerate();
    for (index, staged) in copies.filter(|it| it.1.loads.contains_key(&view.function)) {
        let (start, rows) = (redirector.indices.fresh(), staged.copy.rows);
        let skipped = staged.copy.bytes.start * rows.map_or(1, Rows::stretch);
        emit!(setup, "mov.u32 {start}, {};", staging.buffer());
        emit!(
            setup,
            "add.s32 {start}, {start}, {};",
            staged.offset.wrapping_sub(skipped) as i32
        );
        if let Some(rows) = rows {
            let lane = redirector.indices.fresh();
            emit!(setup, "mov.u32 {lane}, %laneid;");
            emit!(
                setup,
                "and.b32 {lane}, {lane}, {};",
                rows.width / rows.slot() - 1
            );
            emit!(
                setup,
                "mad.lo.u32 {start}, {lane}, {}, {start};",
                rows.slot()
            );
        }
        redirector.starts.insert(index, start);
        for load in staged
            .loads_in(view.function)
            .iter()
            .filter(|it| !looked_up.contains(&it.instruction))
        {
            redirector.redirect(load, index, rows);
        }
    }
}

/// The low 32 bits of a product, as PTX writes a signed literal.
fn scaled(value: i64, factor: u64) -> i32 {
    value.wrapping_mul(factor as i64) as i32
}

impl Redirector<'_, '_, '_> {
    fn shadow(&mut self, mirror: Mirror, register: Register) -> String {
        let shadow = self.shadows.entry((mirror, register));
        shadow.or_insert_with(|| self.indices.fresh()).clone()
    }

    fn redirect(&mut self, load: &Load, copy: usize, rows: Option<Rows>) {
        let (granule, stretch) = rows.map_or((1, 1), |rows| (rows.granule, rows.stretch()));
        // A load is proved or tested to be aligned to its width.
        let place = match u64::from(load.width) >= granule {
            true => Some(0),
            false => self.ranges.inductions.low_bits.position(load, granule),
        };
        let (address, offset) = match place {
            Some(place) => {
                let (copy, place) = (Some(copy), place as i64);
                let offset = scaled(load.offset.wrapping_sub(place), stretch);
                let shadow = self.mirror_address(load, Mirror { copy, stretch });
                (shadow, offset.wrapping_add(place as i32))
            }
            None => (self.split_index(load, copy, granule, stretch))
                .unwrap_or_else(|| (self.split(load, copy, granule, stretch), 0)),
        };
        let target = Target {
            qualifiers: ".shared",
            base: &address,
            offset: offset.into(),
        };
        self.loads.retarget(load, target, load.width, self.edits);
    }

    /// Returns a register with a load's address, in which only the whole granules are stretched.
    fn split(&mut self, load: &Load, copy: usize, granule: u64, stretch: u64) -> String {
        let plain = Mirror {
            copy: None,
            stretch: 1,
        };
        let shadow = self.mirror_address(load, plain);
        let [address, granules] = [self.indices.fresh(), self.indices.fresh()];
        let mut code = Lines::default();
        emit!(code, "add.s32 {address}, {shadow}, {};", load.offset as i32);
        emit!(code, "and.b32 {granules}, {address}, -{granule};");
        emit!(
            code,
            "add.s32 {address}, {address}, {};",
            self.starts[&copy]
        );
        emit!(
            code,
            "mad.lo.s32 {address}, {granules}, {}, {address};",
            stretch - 1
        );
        let instruction = &self.body.code.instructions[load.instruction];
        self.edits.insert(instruction.span.start, code.0);
        address
    }

    /// The same as a register and an offset, in half the instructions, where the index can be split.
    fn split_index(
        &mut self,
        load: &Load,
        copy: usize,
        granule: u64,
        stretch: u64,
    ) -> Option<(String, i32)> {
        let Lookup { offset, index } = Lookup::of(&mut self.ranges, load)?;
        let can_split = offset % granule as i32 == 0 && index.scale.is_power_of_two();
        let granules = can_split.then(|| index.and(granule.wrapping_neg() as u32))??;
        let mut code = Lines::default();
        let plain = (self.indices).add(&self.starts[&copy], index, &mut code, self.edits);
        let address =
            (self.indices).add(&plain, granules.times(stretch - 1), &mut code, self.edits);
        let instruction = &self.body.code.instructions[load.instruction];
        self.edits.insert(instruction.span.start, code.0);
        Some((address, scaled(offset.into(), stretch)))
    }

    /// Returns the shadow of a load's base register.
    fn mirror_address(&mut self, load: &Load, mirror: Mirror) -> String {
        let base = load
            .register()
            .expect("only a load through a register is staged");
        let address = self.body.flow.value_before(load.instruction, base);
        let seen = self.mirrored.entry(mirror).or_default();
        for (id, register) in self.ranges.origins.paths_to(address, seen) {
            self.mirror_instruction(mirror, id, register);
        }
        self.shadow(mirror, base)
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
        let stretch = mirror.stretch;
        let (opcode, operands) = match (instruction.opcode.name(), &pointers[..]) {
            ("mov" | "cvta", [Some(pointer)]) => ("mov.u32", pointer.clone()),
            ("selp", [Some(a), Some(b), _]) => {
                let condition = self.body.code.operand_text(instruction, 3);
                ("selp.b32", format!("{a}, {b}, {condition}"))
            }
            ("add", [None, Some(pointer)]) => self.add(pointer, id, 0, stretch, &mut code),
            ("add", [Some(pointer), None]) => self.add(pointer, id, 1, stretch, &mut code),
            ("sub", [Some(pointer), None]) => {
                self.add(pointer, id, 1, stretch.wrapping_neg(), &mut code)
            }
            ("mad", [None, None, Some(pointer)]) => match sources[1].integer() {
                Some(size) => self.add(pointer, id, 0, size.wrapping_mul(stretch), &mut code),
                None => {
                    let [a, b] = [0, 1].map(|source| self.indices.low_word(id, source, &mut code));
                    let product = self.indices.fresh();
                    emit!(code, "mul.lo.s32 {product}, {a}, {b};");
                    ("mad.lo.s32", format!("{product}, {stretch}, {pointer}"))
                }
            },
            _ => unreachable!("`{}` does not keep a pointer", instruction.opcode.text()),
        };
        let (guard, result) = (
            guard_of(self.body, instruction),
            self.shadow(mirror, written),
        );
        emit!(code, "{guard}{opcode} {result}, {operands};");
        self.edits.insert(instruction.span.start, code.0);
    }

    /// The opcode and the sources that add one of an instruction's sources, times a factor, to a pointer.
    fn add(
        &mut self,
        pointer: &str,
        at: InstructionId,
        source: usize,
        factor: u64,
        code: &mut Lines,
    ) -> (&'static str, String) {
        let operand = &self.body.code.instructions[at].sources()[source];
        // The compiler's own shift and mask run on two different units, and the load itself adds a uniform pointer.
        let is_ready =
            |it: &Field| factor == 1 && it.addend == 0 && it.mask != u32::MAX >> it.shift;
        let field = Field::of(self.body, at, operand).map(|it| it.times(factor));
        let Some(field) =
            field.filter(|it| !is_ready(it) || self.indices.dot_product(*it).is_some())
        else {
            let number = self.indices.low_word(at, source, code);
            return (
                "mad.lo.s32",
                format!("{number}, {}, {pointer}", factor as i32),
            );
        };
        // Added last, a constant can become the load's own offset.
        let sum = self.indices.add(pointer, field, code, self.edits);
        ("add.s32", format!("{sum}, {}", field.addend as i32))
    }

    /// An operand's mirrored address, if it is an address.
    fn pointer(
        &mut self,
        mirror: Mirror,
        at: InstructionId,
        operand: &Operand,
        code: &mut Lines,
    ) -> Option<String> {
        if !matches!(
            self.ranges.origins.of_operand(at, operand),
            Origin::Pointer(_)
        ) {
            return None;
        }
        let displacement = match (operand, operand.register()) {
            (_, Some(register)) => return Some(self.shadow(mirror, register)),
            (Operand::Displaced(_, offset), _) => scaled(*offset, mirror.stretch),
            _ => 0,
        };
        let sum = self.indices.fresh();
        let start = mirror.copy.map_or("0", |copy| &self.starts[&copy]);
        emit!(code, "add.s32 {sum}, {start}, {displacement};");
        Some(sum)
    }
}
