//! The seeded generator of CUDA kernels.
//!
//! A kernel is a function of its family and its seed alone. It is deterministic by construction:
//!
//! - every index is brought into range by what is known of its largest value, or strays only to
//!   where every build has the same bytes;
//! - all arithmetic that can overflow is unsigned, and floats stay finite or count all NaNs as one;
//! - barriers, shuffles and votes appear only where the whole block is known to arrive;
//! - every loop and recursion has a bounded count, and a thread writes only its own output and
//!   stack, or between two barriers its block's part of a `__device__` table.

mod array;
mod array_reads;
mod array_writes;
mod body;
mod calls;
mod chases;
mod collectives;
mod control;
mod copies;
mod device_tables;
mod doubts;
mod element;
mod family;
mod float_pairs;
mod floats;
mod folds;
mod formulas;
mod halves;
mod index;
mod launch;
mod neighbours;
mod number;
mod off_bank;
mod off_bank_kind;
mod overruns;
mod reads;
mod rows;
mod schedule;
mod setting_uses;
mod settings;
mod stack_tables;
mod stray_kind;
mod strays;
mod table;
mod value;

use crate::rng::Rng;
use body::{Body, Sources};
pub use family::Family;
pub use launch::Launch;
use off_bank::OffBank;
pub use off_bank::{COPY_BYTES, DeviceTableSetup};
pub use off_bank_kind::{Home, OffBankKind, Write};
pub use schedule::Trial;
use schedule::{MOST_BLOCKS, Schedule, Scheduler, WIDEST_BLOCK};
pub use settings::SETTING_BYTES;
use settings::Settings;
pub use stray_kind::Stray;
pub use table::{BANK_BYTES, PARAMETER_BYTES, WINDOW_BYTES};
use table::{SYMBOL_REACH_BYTES, Storage, Table, WINDOW_REACH_BYTES};

/// The room in the bank that a module has for its kernels' tables, between the two fences.
pub const TABLE_BYTES: u32 = BANK_BYTES - 2 * SYMBOL_REACH_BYTES - 16;
/// How many 32-bit words each thread writes.
pub const OUTPUT_WORDS: u32 = 4;

const PRELUDE: &str = include_str!("prelude.cuh");
const SETTINGS: &str = include_str!("settings.cuh");
const COMMON: &str = include_str!("common.cuh");

const BLOCKS: &[(u32, [u32; 3])] = &[
    (1, [32, 1, 1]),
    (2, [64, 1, 1]),
    (4, [128, 1, 1]),
    (4, [256, 1, 1]),
    (1, [1024, 1, 1]),
    (1, [7, 1, 1]),
    (1, [33, 1, 1]),
    (1, [100, 1, 1]),
    (2, [32, 4, 1]),
    (1, [64, 6, 1]),
    (2, [16, 16, 1]),
    (1, [48, 3, 1]),
    (1, [1, 64, 1]),
    (1, [8, 4, 4]),
    (1, [32, 2, 3]),
    (1, [5, 7, 3]),
];

/// A block of this many threads launches whatever registers its kernel takes.
const ALWAYS_LAUNCHES: u32 = 256;

/// How the optimizer learns the shape of a kernel's block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ShapeHint {
    /// It does not.
    Withheld,
    /// From a `.reqntid` directive, which is added to the kernel's PTX.
    Directive,
    /// From its options, which hold for the whole module.
    Option([u32; 3]),
}

/// One generated kernel, with its own tables and device functions.
///
/// Its parameters are `(uint4* out, const unsigned* in, before, window, after, int count, int rounds,
/// unsigned key, params)`, where those with no type are structs. After them come the
/// [structs to copy](Self::structs_to_copy), or three ways to a [pointer](Self::device_table_setup):
/// itself, the second of two words, and the address of two such words. Its
/// [settings](Self::setting_arguments) come last.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The family that it is of.
    pub family: Family,
    /// The seed that it came from.
    pub seed: u64,
    /// Its symbol. Those of its tables and functions start with this and an underscore.
    pub name: String,
    /// The largest launch that it works in. Its [trials](Self::trial) may be smaller.
    pub launch: Launch,
    /// The dynamic shared memory that it declares and must be given.
    pub dynamic_shared_bytes: u32,
    /// What the optimizer is told about the block.
    pub shape_hint: ShapeHint,
    /// The kinds of undefined read that it may hold. It has at least one such read, unless this is empty.
    pub strays: Vec<Stray>,
    /// Whether it calls a function that calls itself.
    pub recurses: bool,
    /// Whether a pointer to a table may cross a call.
    pub passes_pointers: bool,
    off_bank: Option<OffBank>,
    tables: Vec<Table>,
    settings: Settings,
    schedule: Schedule,
    definitions: String,
}

/// The independent random streams of a seed.
mod stream {
    pub const CODE: u64 = 0;
    pub const INPUT: u64 = 1;
    pub const PARAMETER: u64 = 2;
    pub const SPILL: u64 = 3;
    pub const STRAYS: u64 = 4;
    pub const WINDOW: u64 = 5;
    pub const CACHE_FLAG: u64 = 6;
    pub const OFF_BANK: u64 = 7;
    pub const COPIES: u64 = 8;
    /// One for each of the two launches.
    pub const DEVICE_UPLOADS: [u64; 2] = [9, 10];
    pub const UPLOADS: [u64; 2] = [11, 12];
    pub const SCHEDULE: u64 = 13;
    pub const FOLDS: u64 = 14;
}

impl Kernel {
    /// The kernel of a seed in [`Family::Tables`].
    pub fn generate(seed: u64) -> Self {
        Self::of(Family::Tables, seed)
    }

    /// The kernel of a seed in any family.
    pub fn of(family: Family, seed: u64) -> Self {
        let mut rng = Rng::new(seed, stream::CODE);
        let name = format!("k{seed}");
        let mut launch = Launch {
            blocks: rng.within(2..=3),
            block: rng.weighted(BLOCKS),
            count: rng.within(3..=9),
            rounds: rng.within(40..=200),
            key: rng.word(),
        };
        let mut off_bank_rng = Rng::new(seed, stream::OFF_BANK);
        // What the first family is there to test is rarer in the others, which keeps them quick to compile.
        let keeps = |rng: &mut Rng| match family {
            Family::Tables => true,
            Family::Settings => rng.one_in(3),
            Family::Versions => false,
        };
        let kind = OffBankKind::random(&mut off_bank_rng).filter(|_| keeps(&mut rng));
        let off_bank = kind.map(|kind| {
            // A single block may write a table anywhere.
            if kind.home == Home::DeviceTable && off_bank_rng.one_in(3) {
                launch.blocks = 1;
            }
            OffBank::random(&name, kind, &launch, &mut off_bank_rng)
        });
        let shape_hint = match seed % 4 {
            1 if keeps(&mut rng) => ShapeHint::Directive,
            3 if keeps(&mut rng) => ShapeHint::Option(launch.block),
            _ => ShapeHint::Withheld,
        };
        let mut tables = match family {
            Family::Versions => Table::long_pair(&name, &mut rng),
            _ => Table::random_set(&name, &mut rng),
        };
        let (general, has_slices) = (tables.len(), rng.one_in(5) && keeps(&mut rng));
        tables.extend(has_slices.then(|| Table::slices(&name, &mut rng)));
        let overflows = rng.one_in(25) && keeps(&mut rng);
        if overflows {
            Table::overflow_the_bank(&mut tables, &mut rng);
        }

        let mut stray_rng = Rng::new(seed, stream::STRAYS);
        let mut strays = Stray::random_set(overflows, &mut stray_rng);
        if family == Family::Versions && !strays.is_empty() {
            strays = vec![Stray::Far, Stray::Neighbour];
        } else if !keeps(&mut rng) {
            strays.clear();
        }
        let window = Table::window(&mut stray_rng);
        if strays.contains(&Stray::View) {
            for table in tables[..general].iter_mut().filter(|it| it.is_symbol()) {
                table.choose_skew(&mut stray_rng);
            }
        }
        let links_stray = strays.contains(&Stray::Chase);
        let has_links = links_stray || strays.contains(&Stray::Unbounded);
        if has_links {
            tables.extend(Table::links(&name, links_stray, &mut stray_rng));
        }

        let shape_varies = family != Family::Tables
            && shape_hint == ShapeHint::Withheld
            && off_bank.is_none()
            && !has_links
            && (family == Family::Versions || !rng.one_in(4));
        let mut most_threads = launch.block_threads();
        if shape_varies {
            launch.blocks = MOST_BLOCKS;
        }
        if family == Family::Versions {
            (launch.block, most_threads) = (WIDEST_BLOCK, ALWAYS_LAUNCHES);
        }

        let symbols = tables.iter().filter(|table| table.is_symbol());
        let mut definitions: String = symbols
            .map(|table| table.declare_symbol(&mut rng))
            .collect();
        definitions.extend(off_bank.iter().map(|it| it.declarations(&mut off_bank_rng)));
        let header = header(&name, most_threads, shape_hint, &tables, &window, &mut rng);
        let last_parameters = String::from_iter(off_bank.iter().map(OffBank::parameters));
        let sources = Sources {
            family,
            shape_varies,
            tables: &tables[..general],
            slices: has_slices.then(|| &tables[general]),
            links: has_links.then(|| &tables[tables.len() - 2]),
            window: &window,
            strays: &strays,
            off_bank: off_bank.as_ref(),
        };
        let body = Body::write(&name, launch, sources, rng);
        let (settings, mut rng) = (body.settings, Rng::new(seed, stream::SCHEDULE));
        definitions.insert_str(0, &settings.declarations(&name, &mut rng));
        definitions += &format!(
            "{}{header}{last_parameters}{}) {{\n{}}}\n",
            body.functions,
            settings.parameters(&name),
            body.text
        );
        let scheduler = Scheduler {
            family,
            launch,
            shape_varies,
            settings: &settings.all,
            rng,
        };
        let schedule = scheduler.schedule();
        let (dynamic_shared_bytes, recurses) = (body.dynamic_shared_bytes, body.recurses);
        let passes_pointers = body.passes_pointers;
        tables.splice(..0, off_bank.iter().flat_map(OffBank::constant_objects));
        Self {
            family,
            settings,
            schedule,
            seed,
            name,
            launch,
            dynamic_shared_bytes,
            shape_hint,
            strays,
            tables,
            definitions,
            recurses,
            passes_pointers,
            off_bank,
        }
    }

    /// A translation unit that holds only this kernel.
    pub fn source(&self) -> String {
        translation_unit(std::slice::from_ref(self))
    }

    /// Whether a function, by its name in the PTX, is this kernel or one that it calls.
    pub fn defines(&self, function: &str) -> bool {
        function == self.name || function.contains(&format!("{}_f", self.name))
    }

    /// Whether a function, by its name in the PTX, is one that any kernel of a module may call.
    pub fn is_common(function: &str) -> bool {
        function.contains("common_")
    }

    /// Whether a symbol, by its name in the PTX, is the `__device__` or `static const` table of some kernel.
    pub fn is_device_table(symbol: &str) -> bool {
        symbol.contains("_device") || symbol == "common_table"
    }

    /// What it keeps outside the bank.
    pub fn off_bank_kind(&self) -> Option<OffBankKind> {
        self.off_bank.as_ref().map(|it| it.kind)
    }

    /// Whether its tables overflow the bank unless it is compiled with `-DFIT_THE_BANK`.
    pub fn overflows_the_bank(&self) -> bool {
        self.tables.iter().any(|table| table.unread > 0)
    }

    /// The most room that it takes in the bank with `-DFIT_THE_BANK`, alignment included.
    pub fn bank_bytes(&self) -> u32 {
        self.symbols().map(Table::bank_bytes).sum::<u32>() + self.settings.bank_bytes()
    }

    /// The table to name when a spill is forced. Beside recursion it would be refused, for the whole module.
    pub fn table_to_spill(&self) -> Option<String> {
        let names: Vec<_> = self.symbols().map(|table| &table.name).collect();
        (!self.recurses).then(|| Rng::new(self.seed, stream::SPILL).pick(&names).clone())
    }

    /// A flag for ptxas that sends loads past L1, for a module that starts with this kernel.
    pub fn cache_flag(&self) -> Option<&'static str> {
        let flags = [(6, None), (1, Some("-dlcm=cg")), (1, Some("-flcm=cg"))];
        Rng::new(self.seed, stream::CACHE_FLAG).weighted(&flags)
    }

    /// What `in` points at: two random words for each thread.
    pub fn input(&self) -> Vec<u32> {
        let mut rng = Rng::new(self.seed, stream::INPUT);
        let words = 2 * self.launch.threads() + rows::SPARE_WORDS;
        (0..words).map(|_| rng.word()).collect()
    }

    /// How many words into its allocation the input starts. In some launches it is aligned to only 8 bytes.
    pub fn input_offset(&self, launch: usize) -> usize {
        // A kernel with an array off the bank may read the input as wider elements.
        let is_shifted = self.off_bank.is_none()
            && self.family == Family::Settings
            && (self.seed + launch as u64).is_multiple_of(7);
        2 * usize::from(is_shifted)
    }

    /// The struct that is passed by value.
    pub fn parameter(&self) -> [u8; PARAMETER_BYTES] {
        let mut bytes = [0; PARAMETER_BYTES];
        if let Some(table) = self.tables.iter().find(|table| !table.is_symbol()) {
            bytes.copy_from_slice(
                &table.random_contents(&mut Rng::new(self.seed, stream::PARAMETER)),
            );
        }
        bytes
    }

    /// The structs `before`, `window` and `after`. A launch takes as many bytes of each as it has.
    pub fn window_and_neighbours(&self) -> [[u8; WINDOW_BYTES]; 3] {
        let mut rng = Rng::new(self.seed, stream::WINDOW);
        [(); 3].map(|()| std::array::from_fn(|_| rng.word() as u8))
    }

    /// The parameters `first` and `second`, if it has them. A launch takes as many bytes of each as it has.
    pub fn structs_to_copy(&self) -> Option<[[u8; COPY_BYTES]; 2]> {
        let mut rng = Rng::new(self.seed, stream::COPIES);
        (self.off_bank_kind()?.home == Home::ParameterCopy)
            .then(|| [(); 2].map(|()| std::array::from_fn(|_| rng.word() as u8)))
    }

    /// What to do before a launch, if it has a `__device__` table.
    pub fn device_table_setup(&self, launch: usize) -> Option<DeviceTableSetup> {
        let launch = launch.min(1);
        let mut rng = Rng::new(self.seed, stream::DEVICE_UPLOADS[launch]);
        self.off_bank.as_ref()?.device_table_setup(launch, &mut rng)
    }

    /// The `__constant__` symbols to write before launch number `launch`, from 0, and their new first bytes.
    /// Tables change only before the first two.
    pub fn uploads(&self, launch: usize) -> Vec<(&str, Vec<u8>)> {
        let mut rng = Rng::new(self.seed, stream::UPLOADS[launch.min(1)]);
        let tables = (self.symbols())
            .filter(|table| launch == 1 || (launch == 0 && table.storage == Storage::Uploaded))
            .map(|table| (table.name.as_str(), table.random_contents(&mut rng)));
        let (settings, values) = (&self.settings, &self.trial(launch).values);
        let symbols = settings.symbols().into_iter();
        tables
            .chain(symbols.map(|it| (it.name, settings.contents(&it, values))))
            .collect()
    }

    /// The shapes of launch number `launch`.
    pub fn trial(&self, launch: usize) -> &Trial {
        &self.schedule.trials[launch]
    }

    /// Its last arguments in that launch, which takes as many bytes of each as it has.
    pub fn setting_arguments(&self, launch: usize) -> Vec<[u8; SETTING_BYTES]> {
        let padded = |holder| {
            let bytes = self.settings.contents(holder, &self.trial(launch).values);
            std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
        };
        self.settings.arguments().iter().map(padded).collect()
    }

    fn symbols(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().filter(|table| table.is_symbol())
    }
}

/// The CUDA source of several kernels.
pub fn translation_unit(kernels: &[Kernel]) -> String {
    // What follows the bank's contents at once is not known, so a read keeps well clear of that.
    let contents = BANK_BYTES - TABLE_BYTES + kernels.iter().map(Kernel::bank_bytes).sum::<u32>();
    let mut source = format!("{PRELUDE}\n#define PAST_THE_CONTENTS {}\n", contents + 4096);
    source += &fence("front");
    source += COMMON;
    if kernels.iter().any(|it| it.family != Family::Tables) {
        source += SETTINGS;
    }
    for kernel in kernels {
        let Kernel {
            seed,
            launch,
            shape_hint,
            strays,
            definitions,
            ..
        } = kernel;
        source += &format!(
            "\n// Seed {seed}: {launch:?}, shape hint {shape_hint:?}, strays {strays:?}, off the bank {:?}\n{definitions}",
            kernel.off_bank_kind()
        );
    }
    source + &fence("back")
}

/// A table that is there to be hit by reads before a module's first table or past its last.
fn fence(side: &str) -> String {
    let word = |index: u32| format!("{}", 7919 * (index + 1));
    let words = Vec::from_iter((0..SYMBOL_REACH_BYTES / 4).map(word));
    format!(
        "__constant__ unsigned {side}_fence[] = {{{}}};\n",
        words.join(",")
    )
}

/// The types of the by-value parameters, and the kernel's signature up to the parameter `params`.
fn header(
    name: &str,
    threads: u32,
    hint: ShapeHint,
    tables: &[Table],
    window: &Table,
    rng: &mut Rng,
) -> String {
    let (element, len) = match tables.iter().find(|table| !table.is_symbol()) {
        Some(table) => (table.element.name, table.len as usize),
        None => ("char", PARAMETER_BYTES),
    };
    // `.reqntid` limits the registers as launch bounds do, and ptxas refuses the two together.
    let bounds = if hint != ShapeHint::Directive && (threads > ALWAYS_LAUNCHES || rng.one_in(6)) {
        format!("__launch_bounds__({threads}) ")
    } else {
        String::new()
    };
    let qualifier = rng.pick(&["", "const ", "const __grid_constant__ "]);
    // `before` starts at 16, so its size gives the window its skew, with no padding.
    let before = WINDOW_REACH_BYTES + window.skew.expect("every window has one");
    format!(
        "struct {name}_Params {{ {element} values[{len}]; }};\n\
         struct {name}_Before {{ char bytes[{before}]; }};\n\
         struct {name}_Window {{ {} values[{}]; }};\n\
         struct {name}_After {{ char bytes[{WINDOW_REACH_BYTES}]; }};\n\
         extern \"C\" __global__ void {bounds}{name}(uint4* out, const unsigned* in, \
         {name}_Before before, const __grid_constant__ {name}_Window window, {name}_After after, \
         int count, int rounds, unsigned key, {qualifier}{name}_Params params",
        window.element.name, window.len
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_can_be_made_to_fit_the_bank_and_some_overflow_it() {
        let kernels: Vec<_> = (0..500).map(Kernel::generate).collect();
        assert!(kernels.iter().any(Kernel::overflows_the_bank));
        for kernel in kernels {
            assert!(kernel.bank_bytes() <= TABLE_BYTES);
            let declared = |table: &Table| (table.len + table.unread) * table.element.bytes();
            let declared: u32 = kernel.symbols().map(declared).sum();
            assert_eq!(declared > BANK_BYTES, kernel.overflows_the_bank());
        }
    }

    /// Stray reads and views rely on where the compiler puts things.
    #[test]
    fn tables_and_parameters_lie_where_the_generator_takes_them_to() {
        let toolchain = crate::Toolchain::for_tests();
        let groups = crate::batch::pack(Family::Tables, 0..200);
        let has_every_kind = |kernel: &Kernel| kernel.strays == Stray::ALL;
        let groups = groups.iter().filter(|it| it.iter().any(has_every_kind));
        let groups = Vec::from_iter(groups.take(4));
        assert_eq!(groups.len(), 4);
        for kernels in groups {
            let batch = crate::batch::Batch::compile(kernels, &toolchain).unwrap();
            let cubin = batch.ptxas.cubin(&batch.reference_ptx).unwrap();
            let layout = cbank_binary::Cubin::parse(&cubin)
                .unwrap()
                .layout()
                .unwrap();
            assert_eq!(layout.symbols[0].name, "front_fence");
            assert_eq!(layout.symbols.last().unwrap().name, "back_fence");
            let place = |table: &Table| {
                let symbol = layout.symbols.iter().find(|it| it.name == table.name);
                symbol.unwrap().offset as u32
            };
            for kernel in kernels {
                for table in kernel.symbols() {
                    assert!(table.skew.is_none_or(|skew| place(table) % 16 == skew));
                }
                if let [.., lead, next, tail] = &kernel.tables[..]
                    && next.name.ends_with("_next")
                {
                    assert_eq!(place(lead) + lead.bytes(), place(next));
                    assert_eq!(place(next) + next.bytes(), place(tail));
                }
                let built = layout
                    .kernels
                    .iter()
                    .find(|it| it.name == kernel.name)
                    .unwrap();
                let [before, window, after] = [2, 3, 4].map(|number| built.params[number]);
                assert_eq!(before.offset + before.size, window.offset);
                assert_eq!(window.offset + window.size, after.offset);
                let skew = (built.param_base + window.offset) % 16;
                assert_eq!(skew, before.size - u64::from(WINDOW_REACH_BYTES));
            }
        }
    }

    #[test]
    fn the_second_upload_changes_every_table() {
        for kernel in (0..100).map(Kernel::generate) {
            let (first, second) = (kernel.uploads(0), kernel.uploads(1));
            assert_eq!(second.len(), kernel.symbols().count());
            assert!(first.iter().all(|upload| !second.contains(upload)));
        }
    }

    #[test]
    fn every_parameter_table_fills_its_struct() {
        for kernel in (0..500).map(Kernel::generate) {
            let has_table = kernel.symbols().count() < kernel.tables.len();
            assert_eq!(kernel.parameter() != [0; PARAMETER_BYTES], has_table);
        }
    }
}
