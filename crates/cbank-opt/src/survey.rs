//! Lists each kernel's reads, with their tables and lane patterns.

use cbank_model::{Access, BANK_BYTES, Profile, WARP_SIZE};
use cbank_ptx::{Instruction, Linkage, Operand, Term};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::address::{Extent, Origin, Ranges, Root};
use crate::lanes::{Lanes, Pattern};
use crate::load::{Base, Load};
use crate::program::{FunctionId, Program, Site, Table};
use crate::reason::Why;
use crate::tuning::{Launch, label};
use crate::{
    Addresses, Block, Culprit, Options, Overrun, Place, Placement, PlannedRead, Reason, Runs,
};

/// The block size that is assumed when nothing tells.
const LIKELY_THREADS: u32 = 256;

/// A kernel, or a function that is called from outside, with the reads that it can run.
pub(crate) struct Kernel {
    pub id: FunctionId,
    pub warps: u32,
    /// The instructions that one thread runs, roughly.
    pub instructions: f64,
    /// How often its busiest block runs.
    pub most_runs: f64,
    pub reads: Vec<Read>,
    /// Every way in which it is launched, if that is known.
    pub launches: Vec<Launch>,
    pub most_shared: Option<u64>,
}

/// One load, as one kernel runs it.
pub(crate) struct Read {
    pub function: FunctionId,
    pub load: Load,
    /// What is proved of the address.
    pub origin: Origin,
    pub extent: Extent,
    /// The tables that it seems to read.
    pub tables: Vec<Table>,
    pub indexed: bool,
    pub addresses: Addresses,
    /// What to plan for.
    pub access: Access,
    pub culprit: Option<Site>,
    pub runs: Runs,
    /// Where the user wants it.
    pub place: Place,
    pub is_tuned: bool,
}

pub(crate) fn survey(program: &Program, options: &Options, profile: &Profile) -> Vec<Kernel> {
    let mut surveyor = Surveyor {
        program,
        options,
        profile,
        lanes: Lanes::new(program, profile.caution.assumed_rounds),
        ranges: FxHashMap::default(),
        reached: FxHashSet::default(),
    };
    let ids = (0..program.module.functions.len()).filter(|&id| surveyor.lanes.leads_to_reads(id));
    let (kernels, functions): (Vec<_>, Vec<_>) =
        ids.partition(|&id| program.function(id).is_kernel);
    let mut kernels: Vec<Kernel> = kernels.into_iter().map(|id| surveyor.kernel(id)).collect();
    if !functions.is_empty() {
        let address_taken = program.address_taken();
        let is_open = |id: &FunctionId| {
            program.function(*id).linkage != Linkage::Internal || address_taken.contains(id)
        };
        let (open, internal): (Vec<_>, Vec<_>) = functions.into_iter().partition(is_open);
        kernels.extend(open.into_iter().map(|id| surveyor.kernel(id)));
        // A callee is defined before its callers, so the last function is the likeliest to be a root.
        for id in internal.into_iter().rev() {
            if !surveyor.reached.contains(&id) && !program.body(id).loads.is_empty() {
                kernels.push(surveyor.kernel(id));
            }
        }
    }
    kernels
}

struct Surveyor<'p, 'a> {
    program: &'p Program<'p, 'a>,
    options: &'p Options,
    profile: &'p Profile,
    lanes: Lanes<'p, 'a>,
    ranges: FxHashMap<FunctionId, Ranges<'p, 'a>>,
    reached: FxHashSet<FunctionId>,
}

impl Surveyor<'_, '_> {
    fn kernel(&mut self, id: FunctionId) -> Kernel {
        let name = self.program.function(id).name;
        let choice = self.options.choice_for(name);
        let launches = choice.map_or(Vec::new(), |it| it.launches.clone());
        let required = self.program.function(id).required_block;
        let known = required
            .and_then(|[x, y, z]| Block::new(x, y, z).ok())
            .or(launches.first().map(|launch| launch.block))
            .or(self.options.block);
        let block = known.unwrap_or_else(|| likely_block(self.program, id));
        let likely = self.lanes.analyse(id, Some(block));

        let can_be_worse = |(&(function, index), pattern): (&(FunctionId, usize), &Pattern)| {
            let load = self.program.body(function).loads[index];
            load.register().is_some() && pattern.addresses < WARP_SIZE
        };
        let shape_matters = known.is_none() && likely.loads.iter().any(can_be_worse);
        let worst = shape_matters.then(|| self.lanes.analyse(id, None));
        let may_be_narrow = known.is_none() && block.extents()[1] > 1;
        let reads = likely.loads.iter().map(|(key, likely)| {
            let worst = worst.as_ref().and_then(|worst| worst.loads.get(key));
            let mut read = self.read(*key, likely, worst.unwrap_or(likely), may_be_narrow);
            let tuned = choice.and_then(|choice| {
                let mut table = *choice
                    .tables
                    .get(&label(name, read.table_names(self.program)))?;
                *table.for_lanes(read.addresses.likely > 1)
            });
            (read.place, read.is_tuned) = (tuned.unwrap_or(read.place), tuned.is_some());
            read
        });
        Kernel {
            id,
            warps: block.threads().div_ceil(WARP_SIZE),
            instructions: likely.instructions,
            most_runs: likely.most_runs,
            reads: reads.collect(),
            launches,
            most_shared: choice.and_then(|it| it.most_shared),
        }
    }

    fn read(
        &mut self,
        (function, index): (FunctionId, usize),
        likely: &Pattern,
        worst: &Pattern,
        may_be_narrow: bool,
    ) -> Read {
        let program = self.program;
        let load = program.body(function).loads[index];
        self.reached.insert(function);
        let ranges = self.ranges.entry(function);
        let ranges = ranges.or_insert_with(|| Ranges::new(program, function));
        let origin = match load.base {
            Base::Register(register) => ranges.origins.before(load.instruction, register),
            Base::Symbol(symbol) => match program.table(function, symbol) {
                Some(table) => Origin::Pointer([Root::Table(table)].into_iter().collect()),
                None => Origin::Number,
            },
            Base::Unusual => Origin::Number,
        };
        let mut tables: Vec<Table> = origin
            .roots()
            .iter()
            .filter_map(|root| root.table())
            .collect();
        if tables.is_empty() {
            tables.clone_from(&likely.tables);
        }
        let size = |table: &Table| {
            program
                .declaration(*table)
                .size
                .unwrap_or(BANK_BYTES)
                .min(BANK_BYTES)
        };
        let size = if tables.is_empty() {
            BANK_BYTES
        } else {
            tables.iter().map(size).sum()
        };

        // A table with few elements cannot be read at many addresses.
        let elements = match origin {
            Origin::Pointer(_) if origin.roots().iter().all(|root| root.table().is_some()) => {
                size.div_ceil(load.width.into()).clamp(1, WARP_SIZE.into()) as u32
            }
            _ => WARP_SIZE,
        };
        let worst_case = worst.addresses.min(elements);
        let addresses = Addresses {
            likely: likely.addresses.min(worst_case),
            worst: worst_case,
        };
        let if_narrow = worst_case.min(self.profile.caution.narrow_block_addresses);
        Read {
            function,
            load,
            extent: Extent::of(program, function, (&load, &origin), ranges),
            origin,
            tables,
            indexed: !(likely.is_fixed && worst.is_fixed),
            addresses,
            access: Access {
                addresses: addresses
                    .likely
                    .max(if may_be_narrow { if_narrow } else { 1 }),
                width: load.width,
                footprint: size.min(likely.spread.saturating_add(load.width.into())),
            },
            culprit: likely.culprit.or(worst.culprit).filter(|_| worst_case > 1),
            runs: likely.runs,
            place: self.options.place,
            is_tuned: false,
        }
    }
}

/// Rows of whole warps, with as many dimensions as the kernel asks about.
fn likely_block(program: &Program, kernel: FunctionId) -> Block {
    let limit = program.function(kernel).largest_block;
    let limit = limit.and_then(|[x, y, z]| Block::new(x, y, z).ok());
    let threads = limit.map_or(LIKELY_THREADS, Block::threads);
    let functions = program.reach(kernel).functions;
    let mentions = |name: &str| {
        let mut bodies = functions.iter().filter_map(|&id| program.function(id).body);
        bodies.any(|body| body.of(program.module.source).contains(name))
    };
    let width = threads.min(WARP_SIZE);
    let rows = threads / width;
    let [x, y, z] = match (mentions("%tid.y"), mentions("%tid.z")) {
        (false, false) => [threads, 1, 1],
        (_, false) => [width, rows.max(2), 1],
        (_, true) => [width, (rows / 2).max(2), 2],
    };
    Block::new(x, y, z).expect("the threads are within the limit, or at most four warps")
}

impl Read {
    pub fn site(&self) -> Site {
        (self.function, self.load.instruction)
    }

    /// The SM cycles that one warp spends on all the runs of this read, apart from the sweep cliff.
    pub fn cycles(&self, profile: &Profile, placement: Placement) -> f64 {
        self.runs.estimate * profile.read_cycles(placement, self.access)
    }

    /// The reason for a placement that was not left to the model.
    pub fn why_forced(&self) -> Why {
        if self.is_tuned {
            Why::Tuned
        } else {
            Why::Forced
        }
    }

    fn table_names<'a>(&self, program: &Program<'_, 'a>) -> impl Iterator<Item = &'a str> {
        (self.tables.iter()).map(|&table| program.declaration(table).name)
    }

    fn overrun(&self, program: &Program) -> Option<Overrun> {
        let offsets = self.extent.overrun?;
        Some(Overrun {
            offsets: offsets.low as i64..=offsets.high as i64,
            width: self.load.width,
            table_bytes: program.declaration(self.origin.sole_table()?).size?,
        })
    }

    pub fn describe(
        &self,
        program: &Program,
        kernel: &Kernel,
        profile: &Profile,
        outcome: (Placement, Why),
    ) -> PlannedRead {
        let names: Vec<&str> = self.table_names(program).collect();
        let culprit = self.culprit.map(|site| program.instruction(site));
        PlannedRead {
            kernel: program.function(kernel.id).name.to_owned(),
            table: if names.is_empty() {
                "?".to_owned()
            } else {
                names.join("|")
            },
            line: program.instruction(self.site()).line,
            indexed: self.indexed,
            addresses: self.addresses,
            culprit: culprit.map(|instruction| Culprit {
                line: instruction.line,
                cause: cause(instruction),
            }),
            runs: self.runs,
            cycles: self.cycles(profile, Placement::Constant),
            cycles_after: self.cycles(profile, outcome.0),
            sweep: None,
            overrun: self.overrun(program),
            placement: outcome.0,
            reason: Reason(outcome.1),
        }
    }
}

/// What a culprit is, in the user's terms.
fn cause(culprit: &Instruction) -> String {
    let mut terms = culprit.sources().iter().flat_map(Operand::terms);
    let special = terms.find_map(|term| match term {
        Term::Name(name) => name.strip_prefix('%'),
        _ => None,
    });
    match (special, culprit.opcode.name()) {
        (Some(name), _) => name.replace("tid.", "threadIdx."),
        (None, "ld") if culprit.opcode.has("param") => "a call".to_owned(),
        (None, "ld" | "ldu" | "tex" | "tld4" | "suld") => "loaded data".to_owned(),
        (None, "bra" | "brx") => "a branch".to_owned(),
        (None, name) => format!("`{name}`"),
    }
}
