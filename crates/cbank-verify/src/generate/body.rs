//! The state of a kernel's body while it is written, and the choice of its next statement.
//!
//! Statements see the thread's numbers `lin` (in its block) and `gid`, its random words `x` and `y`,
//! and its results: the checksum `h`, the floats `f` and `g`, and the double `d`.

use super::family::Family;
use super::launch::Launch;
use super::number::Number;
use super::off_bank::OffBank;
use super::off_bank_kind::{Home, OffBankKind};
use super::settings::{Domain, Settings};
use super::stray_kind::Stray;
use super::table::Table;
use super::value::Value;
use crate::rng::Rng;

/// Appends a formatted line. The arguments may borrow the body.
macro_rules! emit {
    ($body:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $body.line(&line);
    }};
}
pub(super) use emit;

/// One way to write a statement or an expression.
pub(super) type Writer<'a, Written> = fn(&mut Body<'a>) -> Written;

pub(super) const FINISH: &str = "finish(out + gid, h, f, g, d);";

/// What holds at the point being written. A nested block starts with a copy.
#[derive(Clone)]
pub(super) struct Scope {
    /// Variables that an index may use.
    pub values: Vec<Value>,
    /// Counters of the enclosing loops.
    pub counters: Vec<Value>,
    /// The most times that a thread gets here.
    pub repeats: u32,
    /// Whether all of a block's remaining threads get here together.
    pub together: bool,
    /// False inside a loop that may hold a barrier, which a thread that left would miss next time.
    pub may_return: bool,
    pub depth: usize,
}

impl Scope {
    /// At the start of a function.
    pub fn outermost() -> Self {
        Self {
            values: Vec::new(),
            counters: Vec::new(),
            repeats: 1,
            together: true,
            may_return: true,
            depth: 1,
        }
    }
}

/// A function that is being written to take settings.
pub(super) struct Callee {
    /// Those that it has asked for so far. They are called `a0`, `a1` and so on.
    pub parameters: Vec<(Number, Domain)>,
    /// Whether it also takes the kernel's struct of settings.
    pub has_fields: bool,
}

/// What a body can read, and in which undefined ways.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a> {
    pub family: Family,
    /// Whether it has to work in any block and grid that fit in its launch's.
    pub shape_varies: bool,
    pub tables: &'a [Table],
    pub slices: Option<&'a Table>,
    pub links: Option<&'a Table>,
    pub window: &'a Table,
    pub strays: &'a [Stray],
    pub off_bank: Option<&'a OffBank>,
}

pub(super) struct Body<'a> {
    pub kernel: &'a str,
    family: Family,
    shape_varies: bool,
    pub settings: Settings,
    pub callee: Option<Callee>,
    pub launch: Launch,
    pub tables: &'a [Table],
    pub slices: Option<&'a Table>,
    pub links: Option<&'a Table>,
    pub window: &'a Table,
    pub strays: &'a [Stray],
    off_bank: Option<&'a OffBank>,
    pub rng: Rng,
    pub scope: Scope,
    /// Whether an earlier statement may have returned or recursed.
    pub warps_may_be_split: bool,
    pub recurses: bool,
    /// Whether a pointer to a table may cross a call.
    pub passes_pointers: bool,
    pub static_shared_words: u32,
    pub dynamic_shared_bytes: u32,
    /// Device functions, to go before the kernel.
    pub functions: String,
    pub text: String,
    names_given: u32,
}

impl<'a> Body<'a> {
    pub fn write(kernel: &'a str, launch: Launch, sources: Sources<'a>, rng: Rng) -> Self {
        let mut body = Self {
            kernel,
            family: sources.family,
            shape_varies: sources.shape_varies,
            settings: Settings::default(),
            callee: None,
            launch,
            tables: sources.tables,
            slices: sources.slices,
            links: sources.links,
            window: sources.window,
            strays: sources.strays,
            off_bank: sources.off_bank,
            rng,
            scope: Scope::outermost(),
            warps_may_be_split: false,
            recurses: false,
            passes_pointers: false,
            static_shared_words: 0,
            dynamic_shared_bytes: 0,
            functions: String::new(),
            text: String::new(),
            names_given: 0,
        };
        body.line("const unsigned threads = blockDim.x * blockDim.y * blockDim.z;");
        body.line("const unsigned lin = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);");
        let block = match body.shape_varies {
            true => "(blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z))",
            false => "blockIdx.x",
        };
        emit!(body, "const unsigned gid = {block} * threads + lin;");
        body.line("const unsigned x = in[2 * gid], y = in[2 * gid + 1];");
        body.line("const float unit = (y >> 8) * (1.0f / (1 << 25));");
        body.line("unsigned h = x ^ y;");
        body.line("float f = unit, g = 0.3f;");
        body.line("double d = 0.7;");
        let kind = body.off_bank.map(|it| it.kind);
        // Data outside the bank takes the place of a few statements, so that it costs no more time.
        let statements = body.rng.within(match (body.family, kind) {
            (Family::Tables, Some(_)) => 1..=5,
            (Family::Tables, None) => 3..=9,
            (Family::Settings, Some(_)) | (Family::Versions, _) => 1..=2,
            (Family::Settings, None) => 2..=4,
        });
        let off_bank_turn = match kind {
            // Its barriers have to come before any statement that lets threads leave.
            Some(OffBankKind {
                home: Home::DeviceTable,
                write: Some(_),
            }) => 0,
            _ => body.rng.below(statements),
        };
        let stray = (!body.strays.is_empty()).then(|| body.rng.below(statements));
        for number in 0..statements {
            match kind.filter(|_| number == off_bank_turn).map(|it| it.home) {
                Some(Home::StackTable) => body.stack_table(),
                Some(Home::ParameterCopy | Home::ConstantCopy) => body.stack_copy(),
                Some(Home::DeviceTable) => body.device_table(),
                None => {}
            }
            match body.family {
                Family::Versions if number == 0 || !body.rng.one_in(3) => body.doubtful_statement(),
                Family::Settings if number == 0 => body.setting_statement(),
                _ if Some(number) == stray => body.stray_statement(),
                _ => body.statement(),
            }
        }
        body.line(FINISH);
        body
    }

    pub fn off_bank(&self) -> &'a OffBank {
        self.off_bank
            .expect("only a kernel that has such data asks for it")
    }

    pub fn line(&mut self, line: &str) {
        self.text += &"  ".repeat(self.scope.depth);
        self.text += line;
        self.text.push('\n');
    }

    pub fn fresh_name(&mut self, stem: &str) -> String {
        self.names_given += 1;
        format!("{stem}{}", self.names_given)
    }

    /// Writes `header { ... }`. What `inside` does to the scope ends with the block.
    pub fn block(&mut self, header: &str, inside: impl FnOnce(&mut Self)) {
        emit!(self, "{header} {{");
        let outer = self.scope.clone();
        self.scope.depth += 1;
        inside(self);
        self.scope = outer;
        self.line("}");
    }

    pub fn statement(&mut self) {
        let Scope {
            depth,
            repeats,
            together,
            may_return,
            ..
        } = self.scope;
        let nests = u32::from(depth < 3 && repeats < 32);
        let once = u32::from(repeats == 1 && depth < 3);
        let collective = u32::from(together && !self.warps_may_be_split);
        // No table that is read beside recursion can be spilled.
        let fits_the_bank = self
            .tables
            .iter()
            .chain(self.slices)
            .all(|table| table.unread == 0);
        let may_recurse =
            fits_the_bank && self.off_bank.is_none_or(OffBank::leaves_room_to_recurse);
        let statements: &[(u32, Writer<'a, ()>)] = &[
            (8, Self::scalar_read),
            (4, Self::element_read),
            (2, Self::vector_read),
            (4, Self::neighbouring_reads),
            (4, Self::field_reads),
            (25 * u32::from(self.slices.is_some()), Self::sliced_reads),
            (3, Self::negative_offset),
            (3, Self::guarded_read),
            (4, Self::chosen_pointer),
            (2, Self::assembly_read),
            (4, Self::computed_index),
            (16, Self::straight_chain),
            (10 * nests, Self::chain_across_blocks),
            (7 * nests, Self::branch),
            (5 * nests, Self::uniform_loop),
            (4 * nests, Self::divergent_loop),
            (2 * nests, Self::pointer_walk),
            (9 * once, Self::heavy_loop),
            (5 * once, Self::sweep),
            (once, Self::many_registers),
            (3 * u32::from(may_return), Self::early_return),
            (5, Self::call),
            (2 * nests * u32::from(may_recurse), Self::recursive_call),
            (
                4 * collective * u32::from(self.has_room_to_exchange()),
                Self::exchange_through_shared,
            ),
            (
                5 * collective * u32::from(!self.shape_varies),
                Self::warp_collective,
            ),
            (
                400 * u32::from(self.family == Family::Settings),
                Self::setting_statement,
            ),
            (
                45 * u32::from(!self.strays.is_empty()),
                Self::stray_statement,
            ),
        ];
        self.rng.weighted(statements)(self);
    }
}
