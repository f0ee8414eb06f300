//! The seeded generator of CUDA kernels.
//!
//! A kernel is a function of its seed alone. It is deterministic by construction:
//!
//! - every index is brought into range by what is known of its largest value;
//! - all arithmetic that can overflow is unsigned, and floats stay finite;
//! - barriers, shuffles and votes appear only where the whole block is known to arrive;
//! - every loop and recursion has a bounded count, and a thread writes only its own output.

mod body;
mod calls;
mod collectives;
mod control;
mod element;
mod floats;
mod index;
mod neighbours;
mod reads;
mod table;

use crate::rng::Rng;
use body::Body;
use table::{Storage, Table};

/// The size of the bank that holds a module's `__constant__` variables.
pub const BANK_BYTES: u32 = 64 * 1024;
/// The size of the struct that every kernel takes by value.
pub const PARAMETER_BYTES: usize = 384;
/// How many 32-bit words each thread writes.
pub const OUTPUT_WORDS: u32 = 4;

const PRELUDE: &str = include_str!("prelude.cuh");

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

/// How a kernel is launched.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// The number of blocks, all along x.
    pub blocks: u32,
    /// The shape of a block.
    pub block: [u32; 3],
    /// The argument `count`: a short trip count that the compiler cannot see.
    pub count: u32,
    /// The argument `rounds`: a long trip count that the compiler cannot see.
    pub rounds: u32,
    /// The argument `key`: any value.
    pub key: u32,
}

impl Launch {
    /// The number of threads in a block.
    pub fn block_threads(&self) -> u32 {
        self.block.iter().product()
    }

    /// The number of threads in the grid.
    pub fn threads(&self) -> u32 {
        self.blocks * self.block_threads()
    }
}

/// One generated kernel, with its own tables and device functions.
///
/// Its parameters are `(uint4* out, const unsigned* in, int count, int rounds, unsigned key, params)`.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The seed that it came from.
    pub seed: u64,
    /// Its symbol. Those of its tables and functions start with this and an underscore.
    pub name: String,
    /// How to launch it.
    pub launch: Launch,
    /// The dynamic shared memory that it declares and must be given.
    pub dynamic_shared_bytes: u32,
    /// What the optimizer is told about the block.
    pub shape_hint: ShapeHint,
    tables: Vec<Table>,
    definitions: String,
    recurses: bool,
}

/// The independent random streams of a seed. Uploads take one each, from `FIRST_UPLOAD` on.
mod stream {
    pub const CODE: u64 = 0;
    pub const INPUT: u64 = 1;
    pub const PARAMETER: u64 = 2;
    pub const SPILL: u64 = 3;
    pub const FIRST_UPLOAD: u64 = 4;
}

impl Kernel {
    /// The kernel of a seed.
    pub fn generate(seed: u64) -> Self {
        let mut rng = Rng::new(seed, stream::CODE);
        let name = format!("k{seed}");
        let launch = Launch {
            blocks: rng.within(2..=3),
            block: rng.weighted(BLOCKS),
            count: rng.within(3..=9),
            rounds: rng.within(40..=200),
            key: rng.word(),
        };
        let shape_hint = match seed % 4 {
            1 => ShapeHint::Directive,
            3 => ShapeHint::Option(launch.block),
            _ => ShapeHint::Withheld,
        };
        let mut tables = Table::random_set(&name, &mut rng);
        let has_slices = rng.one_in(5);
        tables.extend(has_slices.then(|| Table::slices(&name, &mut rng)));
        if rng.one_in(25) {
            Table::overflow_the_bank(&mut tables, &mut rng);
        }

        let symbols = tables.iter().filter(|table| table.is_symbol());
        let mut definitions: String = symbols
            .map(|table| table.declare_symbol(&mut rng))
            .collect();
        let header = header(&name, &launch, shape_hint, &tables, &mut rng);
        let body = {
            let (general, slices) = tables.split_at(tables.len() - usize::from(has_slices));
            Body::write(&name, launch, general, slices.first(), rng)
        };
        definitions += &format!("{}{header} {{\n{}}}\n", body.functions, body.text);
        let (dynamic_shared_bytes, recurses) = (body.dynamic_shared_bytes, body.recurses);
        Self {
            seed,
            name,
            launch,
            dynamic_shared_bytes,
            shape_hint,
            tables,
            definitions,
            recurses,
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

    /// Whether its tables overflow the bank unless it is compiled with `-DFIT_THE_BANK`.
    pub fn overflows_the_bank(&self) -> bool {
        self.tables.iter().any(|table| table.unread > 0)
    }

    /// The most room that it takes in the bank with `-DFIT_THE_BANK`, alignment included.
    pub fn bank_bytes(&self) -> u32 {
        self.symbols().map(|table| table.bytes() + 15).sum()
    }

    /// The table to name when a spill is forced. Beside recursion it would be refused, for the whole module.
    pub fn table_to_spill(&self) -> Option<String> {
        let names: Vec<_> = self.symbols().map(|table| &table.name).collect();
        (!self.recurses).then(|| Rng::new(self.seed, stream::SPILL).pick(&names).clone())
    }

    /// What `in` points at: two random words for each thread.
    pub fn input(&self) -> Vec<u32> {
        let mut rng = Rng::new(self.seed, stream::INPUT);
        (0..2 * self.launch.threads()).map(|_| rng.word()).collect()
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

    /// The symbols to write before launch number `launch`, from 0, and their new first bytes.
    pub fn uploads(&self, launch: u64) -> Vec<(&str, Vec<u8>)> {
        let mut rng = Rng::new(self.seed, stream::FIRST_UPLOAD + launch);
        self.symbols()
            .filter(|table| launch > 0 || table.storage == Storage::Uploaded)
            .map(|table| (table.name.as_str(), table.random_contents(&mut rng)))
            .collect()
    }

    fn symbols(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().filter(|table| table.is_symbol())
    }
}

/// The CUDA source of several kernels.
pub fn translation_unit(kernels: &[Kernel]) -> String {
    let mut source = PRELUDE.to_owned();
    for kernel in kernels {
        let Kernel {
            seed,
            launch,
            shape_hint,
            definitions,
            ..
        } = kernel;
        source +=
            &format!("\n// Seed {seed}: {launch:?}, shape hint {shape_hint:?}\n{definitions}");
    }
    source
}

/// The type of the by-value parameter, and the kernel's signature.
fn header(name: &str, launch: &Launch, hint: ShapeHint, tables: &[Table], rng: &mut Rng) -> String {
    let (element, len) = match tables.iter().find(|table| !table.is_symbol()) {
        Some(table) => (table.element.name, table.len as usize),
        None => ("char", PARAMETER_BYTES),
    };
    let threads = launch.block_threads();
    // `.reqntid` limits the registers as launch bounds do, and ptxas refuses the two together.
    let bounds = if hint != ShapeHint::Directive && (threads > ALWAYS_LAUNCHES || rng.one_in(6)) {
        format!("__launch_bounds__({threads}) ")
    } else {
        String::new()
    };
    let qualifier = rng.pick(&["", "const ", "const __grid_constant__ "]);
    format!(
        "struct {name}_Params {{ {element} values[{len}]; }};\n\
         extern \"C\" __global__ void {bounds}{name}(uint4* out, const unsigned* in, \
         int count, int rounds, unsigned key, {qualifier}{name}_Params params)"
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
            assert!(kernel.bank_bytes() <= BANK_BYTES);
            let declared = |table: &Table| (table.len + table.unread) * table.element.bytes();
            let declared: u32 = kernel.symbols().map(declared).sum();
            assert_eq!(declared > BANK_BYTES, kernel.overflows_the_bank());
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
