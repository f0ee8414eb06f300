//! The instructions that cbank knows, and which of their operands they write.
//!
//! The list follows the PTX ISA's chapter "Instruction Set". A new modifier or one more operand can
//! add an output, as `.red` did to `tcgen05.ld`. So an instruction is known only if all its
//! modifiers and its number of operands are listed for its opcode. Leaving one out is always safe:
//! proofs then learn nothing about the registers that it names.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::{Opcode, Operand};

/// How a known instruction uses its operands. Outputs always come first.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Roles {
    pub outputs: u8,
    pub first_source: u8,
}

const NOTHING: Roles = Roles {
    outputs: 0,
    first_source: 0,
};
/// The first operand may be a list: `{a, b}`, or `d|p` as in `setp`, `shfl`, `lop3` and `tex`.
const FIRST: Roles = Roles {
    outputs: 1,
    first_source: 1,
};
const FIRST_TWO: Roles = Roles {
    outputs: 2,
    first_source: 2,
};
const ACCUMULATOR: Roles = Roles {
    outputs: 1,
    first_source: 0,
};

// The digits in a modifier do not count: `u32` stands for `u8` too, and `m8n8k4` for every shape.
const TYPES: &str = "b32 u32 s32 f32 bf16 tf32 pred f16x2 bf16x2 u16x2 s16x2 b8x16 e4m3 e4m3x2 \
    ue8m0 ue8m0x2 s2f6x2 b4x16_p64 v2";
const ARITHMETIC: &str = "rn rna rz rm rp rs rni rzi rmi rpi ftz sat satfinite relu approx full \
    hi lo wide cc NaN xorsign abs oob shiftamt l r clamp wrap f4e b4e rc8 ecl ecr rc16 pack \
    2pi finite infinite number notanumber normal subnormal scaled::n2::ue8m0";
const COMPARISON: &str =
    "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan and or xor ftz";
const REDUCTION: &str = "and or xor add inc dec min max abs NaN noftz popc cas exch acc::f32";
const SPACES: &str = "const global local shared shared::cta shared::cluster param param::entry \
    param::func generic";
const ORDERING: &str =
    "weak relaxed acquire release acq_rel sc volatile mmio cta cluster gpu sys gl";
const CACHING: &str = "ca cg cs lu cv wb wt nc L1 L2::128B L2::cache_hint L1::no_allocate \
    L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last";
const COLLECTIVE: &str = "sync aligned";
const MATRIX: &str = "sync aligned m8n8 m8n8k4 x1 row col trans a b c d satfinite and xor popc rn rz \
    rm rp sp sp::ordered_metadata block_scale scale_vec::1X kind::f8f6f4 kind::mxf8f6f4 kind::mxf4 \
    kind::mxf4nvf4";
const TEXTURE: &str = "1d a1d cube acube 2dms a2dms base level grad r g b a p trap clamp zero";
const QUERY: &str = "width height depth channel_data_type channel_order normalized_coords array_size \
    num_mipmap_levels num_samples memory_layout force_unnormalized_coords filter_mode addr_mode_0 level";
const COPY: &str = "async bulk tensor prefetch reduce 1d tile im2col im2col_no_offs im2col::w \
    im2col::w::128 tile::gather4 tile::scatter4 multicast::cluster cta_group::1 bulk_group cp_mask \
    mbarrier::complete_tx::bytes mbarrier arrive noinc commit_group wait_group wait_all read ignore_oob";
const FENCE: &str = "proxy alias async tensormap::generic async::generic mbarrier_init \
    sync_restrict::shared::cta sync_restrict::shared::cluster";
const TENSOR_MEMORY: &str = "sync aligned cta_group::1 32x32b 16x32bx2 x1 pack::16b unpack::16b warpx4 \
    warpx2::02_13 down kind::f16 kind::tf32 kind::i8 ws ashift block16 multicast::cluster \
    mbarrier::arrive::one collector::a::fill collector::a::use collector::a::lastuse \
    collector::a::discard collector::b0::fill collector::b0::use collector::b0::lastuse \
    collector::b0::discard";

/// Opcodes, their numbers of operands, what they write, and the modifiers that they take besides
/// types. An opcode such as `bar.red` stands for a `bar` that has `.red` among its modifiers.
type Row = (
    &'static str,
    RangeInclusive<usize>,
    Roles,
    &'static [&'static str],
);

#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("mov abs neg not cnot popc clz bfind brev testp rcp sqrt rsqrt sin cos lg2 ex2 tanh", 2..=2, FIRST, &[ARITHMETIC]),
    ("add addc sub subc mul mul24 div rem and or xor shl shr copysign szext bmsk", 3..=3, FIRST, &[ARITHMETIC]),
    ("mad madc mad24 fma sad selp slct bfe fns shf prmt dp4a dp2a", 4..=4, FIRST, &[ARITHMETIC]),
    ("min max", 3..=4, FIRST, &[ARITHMETIC]),
    ("bfi", 5..=5, FIRST, &[]),
    ("lop3", 5..=6, FIRST, &["and or"]),
    ("cvt", 2..=4, FIRST, &[ARITHMETIC]),
    ("set setp", 3..=4, FIRST, &[COMPARISON]),
    ("vadd vsub vabsdiff vmin vmax vshl vshr vmad vset vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2 \
      vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4", 3..=4, FIRST, &[COMPARISON, "sat add min max clamp wrap po shr7"]),

    ("ld ldu multimem.ld_reduce", 2..=3, FIRST, &[SPACES, ORDERING, CACHING, REDUCTION]),
    ("st red multimem.st multimem.red", 2..=3, NOTHING, &[SPACES, ORDERING, CACHING, REDUCTION, "async bulk mbarrier::complete_tx::bytes"]),
    ("atom", 3..=4, FIRST, &[SPACES, ORDERING, CACHING, REDUCTION]),
    ("cvta isspacep getctarank", 2..=2, FIRST, &[SPACES, "to"]),
    ("mapa", 3..=3, FIRST, &[SPACES]),
    ("createpolicy", 1..=4, FIRST, &[SPACES, CACHING, "range fractional cvt"]),
    ("prefetch prefetchu applypriority discard", 1..=2, NOTHING, &[SPACES, CACHING, "tensormap"]),
    ("cp", 0..=7, NOTHING, &[SPACES, CACHING, REDUCTION, COPY]),
    ("tensormap.replace", 2..=3, NOTHING, &[SPACES, "tile global_address rank box_dim global_dim global_stride \
      element_stride elemtype interleave_layout swizzle_mode swizzle_atomicity fill_mode"]),
    ("tensormap.cp_fenceproxy", 3..=3, NOTHING, &[SPACES, ORDERING, COLLECTIVE, FENCE]),
    ("alloca", 2..=3, FIRST, &[]),
    ("stacksave activemask", 1..=1, FIRST, &[]),
    ("stackrestore nanosleep pmevent setmaxnreg", 1..=1, NOTHING, &[COLLECTIVE, "mask inc dec"]),

    ("tex tld4", 2..=6, FIRST, &[TEXTURE]),
    ("suld", 2..=2, FIRST, &[TEXTURE, CACHING]),
    ("sust sured", 2..=2, NOTHING, &[TEXTURE, CACHING, REDUCTION]),
    ("txq suq", 2..=3, FIRST, &[QUERY]),
    ("istypep", 2..=2, FIRST, &["texref samplerref surfref"]),

    ("bra", 1..=1, NOTHING, &["uni"]),
    ("brx.idx", 2..=2, NOTHING, &["uni"]),
    ("call", 1..=4, NOTHING, &["uni"]),
    ("ret exit trap brkpt griddepcontrol", 0..=0, NOTHING, &["uni launch_dependents wait"]),

    ("bar barrier", 0..=2, NOTHING, &[COLLECTIVE, ORDERING, "warp arrive wait"]),
    ("bar.red barrier.red", 3..=4, FIRST, &[COLLECTIVE, REDUCTION, "cta"]),
    ("membar fence", 0..=2, NOTHING, &[SPACES, ORDERING, FENCE]),
    ("shfl", 4..=5, FIRST, &["sync up down bfly idx"]),
    ("vote match redux", 2..=3, FIRST, &[REDUCTION, "sync all any uni ballot"]),
    ("elect.sync", 2..=2, FIRST, &[]),
    ("mbarrier.init mbarrier.inval mbarrier.expect_tx mbarrier.complete_tx", 1..=2, NOTHING, &[SPACES, ORDERING]),
    ("mbarrier.arrive mbarrier.arrive_drop", 2..=3, FIRST, &[SPACES, ORDERING, "expect_tx noComplete"]),
    ("mbarrier.test_wait mbarrier.try_wait", 3..=4, FIRST, &[SPACES, ORDERING, "parity"]),
    ("mbarrier.pending_count", 2..=2, FIRST, &[]),
    ("clusterlaunchcontrol.try_cancel", 2..=2, NOTHING, &[SPACES, "async mbarrier::complete_tx::bytes multicast::cluster::all"]),
    ("clusterlaunchcontrol.query_cancel", 2..=2, FIRST, &["is_canceled get_first_ctaid get_first_ctaid::x \
      get_first_ctaid::y get_first_ctaid::z"]),

    ("wmma.load ldmatrix movmatrix", 2..=3, FIRST, &[SPACES, MATRIX]),
    ("wmma.store stmatrix", 2..=3, NOTHING, &[SPACES, MATRIX]),
    ("wmma.mma mma", 4..=10, FIRST, &[MATRIX]),
    ("wgmma.mma_async", 4..=10, ACCUMULATOR, &[MATRIX]),
    ("wgmma.fence wgmma.commit_group wgmma.wait_group", 0..=1, NOTHING, &[COLLECTIVE]),
    ("tcgen05.ld", 2..=3, FIRST, &[TENSOR_MEMORY]),
    ("tcgen05.ld.red", 3..=4, FIRST_TWO, &[TENSOR_MEMORY, REDUCTION]),
    ("tcgen05.alloc tcgen05.dealloc tcgen05.relinquish_alloc_permit tcgen05.st tcgen05.cp tcgen05.shift \
      tcgen05.commit tcgen05.wait::ld tcgen05.wait::st tcgen05.fence::before_thread_sync \
      tcgen05.fence::after_thread_sync", 0..=3, NOTHING, &[SPACES, TENSOR_MEMORY]),
    ("tcgen05.mma", 5..=8, NOTHING, &[TENSOR_MEMORY, MATRIX]),
];

type Digitless = SmallVec<[u8; 24]>;

fn without_digits(modifier: &str) -> Digitless {
    modifier.bytes().filter(|it| !it.is_ascii_digit()).collect()
}

/// Looks up the instructions of one function, which repeats few opcodes many times.
pub(crate) struct Forms<'a>(FxHashMap<&'a str, Option<&'static Row>>);

impl<'a> Forms<'a> {
    pub fn new(instructions: usize) -> Self {
        Self(FxHashMap::with_capacity_and_hasher(
            instructions.min(100),
            Default::default(),
        ))
    }

    /// How an instruction uses its operands, if it is known.
    pub fn roles(&mut self, opcode: Opcode<'a>, operands: &[Operand]) -> Option<Roles> {
        let row = self
            .0
            .entry(opcode.text())
            .or_insert_with(|| find_row(opcode));
        let (_, counts, roles, _) = (*row)?;
        let roles = match operands {
            [Operand::List(_), _, ..] if opcode.name() == "call" => FIRST,
            _ => *roles,
        };
        let (outputs, inputs) = operands.split_at_checked(roles.outputs.into())?;
        // Writing one element, as in `vector.x`, keeps the others.
        let is_whole = |operand: &Operand| matches!(operand, Operand::Plain(_) | Operand::List(_));
        // An address comes right after the outputs, so an operand before it would be a new output.
        let is_address =
            |it: &Operand| matches!(it, Operand::Address(..) | Operand::OtherAddress(_));
        let is_in_order = inputs.iter().position(is_address).is_none_or(|at| at == 0);
        (counts.contains(&operands.len()) && outputs.iter().all(is_whole) && is_in_order)
            .then_some(roles)
    }
}

fn find_row(opcode: Opcode) -> Option<&'static Row> {
    /// For each opcode's name, the rows that list it and the modifiers that it must have there.
    type Names = FxHashMap<&'static str, Vec<(usize, Opcode<'static>)>>;
    /// For each row, the modifiers that it takes.
    type Modifiers = Vec<FxHashSet<Digitless>>;
    static INDEX: LazyLock<(Names, Modifiers)> = LazyLock::new(|| {
        let mut names = Names::default();
        let mut modifiers = Modifiers::new();
        for (index, (opcodes, _, _, groups)) in ROWS.iter().enumerate() {
            for listed in opcodes.split_whitespace().map(Opcode::new) {
                names
                    .entry(listed.name())
                    .or_default()
                    .push((index, listed));
            }
            let words = groups
                .iter()
                .chain([&TYPES])
                .flat_map(|it| it.split_whitespace());
            modifiers.push(words.map(without_digits).collect());
        }
        (names, modifiers)
    });
    let (names, modifiers) = &*INDEX;
    let fits = |&&(row, listed): &&(usize, Opcode)| {
        listed.modifiers().all(|it| opcode.has(it))
            && (opcode.modifiers())
                .all(|it| modifiers[row].contains(&without_digits(it)) || listed.has(it))
    };
    let (row, _) = names.get(opcode.name())?.iter().find(fits)?;
    Some(&ROWS[*row])
}
