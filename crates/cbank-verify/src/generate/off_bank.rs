//! A kernel's data outside the bank: its types and declarations, and the host's part in it.

use super::element::{Element, UNSIGNED, WITH_FLOAT, WITH_INTEGER};
use super::launch::Launch;
use super::off_bank_kind::{Home, OffBankKind, Write};
use super::table::Table;
use crate::rng::Rng;

/// The most that a struct takes which is passed by value to be copied.
pub const COPY_BYTES: usize = 640;
/// The `__device__` table of `common.cuh`, which a module's kernels share.
const COMMON_TABLE: &str = "common_table";
const COMMON_LEN: u32 = 384;

/// How a `__device__` table is declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Declared {
    Plain,
    /// With an initialiser, which the first launch sees and an upload replaces.
    Initialised,
    /// As a member of a struct.
    Member,
    Const,
    /// `static const`, in a function.
    Static,
    /// It is [`COMMON_TABLE`].
    Common,
}

/// What the host does for a kernel with a `__device__` table, just before a launch.
#[derive(Clone, Debug)]
pub struct DeviceTableSetup {
    /// The table's symbol.
    pub symbol: String,
    /// Its size.
    pub bytes: usize,
    /// Its new contents, if it gets any.
    pub upload: Option<Vec<u8>>,
    /// Whether the pointer that the kernel is given leads into the table, or into zeros of its size.
    pub points_at_table: bool,
    /// How many bytes into them it points. That may be one past the end.
    pub offset: u64,
}

/// The data is an array of `len` elements. In a struct, `lead` others come before it.
#[derive(Clone, Debug)]
pub(super) struct OffBank {
    kernel: String,
    pub kind: OffBankKind,
    pub element: Element,
    pub len: u32,
    lead: u32,
    /// What comes before the type of a by-value parameter.
    qualifier: &'static str,
    pub declared: Declared,
    /// The index that the host's pointer points at.
    pub pointed_index: u32,
    /// For each launch, whether it points into the table.
    points_at_table: [bool; 2],
}

impl OffBank {
    pub fn random(kernel: &str, kind: OffBankKind, launch: &Launch, rng: &mut Rng) -> Self {
        let is_device = kind.home == Home::DeviceTable;
        let is_read_only = u32::from(kind.write.is_none());
        let declared = rng.weighted(&[
            (4, Declared::Plain),
            (1, Declared::Initialised),
            (2, Declared::Member),
            (2 * is_read_only, Declared::Const),
            (3 * is_read_only, Declared::Static),
            (3 * u32::from(is_device), Declared::Common),
        ]);
        let elements = rng.pick(&[WITH_INTEGER, WITH_INTEGER, WITH_FLOAT]);
        let mut element = rng.weighted(elements);
        if declared == Declared::Common || (is_device && kind.write == Some(Write::Atomic)) {
            element = UNSIGNED;
        }
        let bytes = match declared {
            Declared::Plain | Declared::Member if is_device => rng.pick(&[128, 1024, 1024, 2048]),
            _ => rng.pick(&[32, 64, 128, 128, 256, 512]),
        };
        let mut len = (bytes / element.bytes()).max(4) + rng.pick(&[0, 0, 1, 3]);
        if declared == Declared::Common {
            len = COMMON_LEN;
        } else if is_device && kind.write.is_some() {
            // Each block writes and reads its own part.
            len *= launch.blocks;
        }
        let is_member = !is_device || declared == Declared::Member;
        Self {
            kernel: kernel.to_owned(),
            kind,
            element,
            len,
            lead: if is_member { rng.below(3) } else { 0 },
            qualifier: rng.weighted(&[
                (4, ""),
                (2 * is_read_only, "const "),
                (is_read_only, "const __grid_constant__ "),
            ]),
            declared,
            pointed_index: rng.pick(&[0, 0, len / 2, len]),
            points_at_table: rng.pick(&[[true, true], [false, true], [true, false]]),
        }
    }

    /// The struct whose member `values` is the array.
    pub fn holder(&self) -> String {
        format!("{}_Holder", self.kernel)
    }

    fn bytes(&self) -> u32 {
        (self.lead + self.len) * self.element.bytes()
    }

    /// The driver cannot size the stack of a kernel that recurses, so its frames must stay small.
    pub fn leaves_room_to_recurse(&self) -> bool {
        match self.kind.home {
            Home::StackTable => false,
            Home::ParameterCopy | Home::ConstantCopy => self.bytes() <= 160,
            Home::DeviceTable => true,
        }
    }

    /// The two structs that copies are made of.
    pub fn originals(&self) -> [String; 2] {
        ["first", "second"].map(|name| match self.kind.home {
            Home::ConstantCopy => format!("{}_{name}", self.kernel),
            _ => name.to_owned(),
        })
    }

    /// What it adds to the bank. [`Self::declarations`] declares these.
    pub fn constant_objects(&self) -> Vec<Table> {
        let object = |name| Table::uploaded(name, self.element, self.lead + self.len);
        match self.kind.home {
            Home::ConstantCopy => self.originals().map(object).to_vec(),
            _ => Vec::new(),
        }
    }

    fn device_symbol(&self) -> String {
        match self.declared {
            Declared::Common => COMMON_TABLE.to_owned(),
            _ => format!("{}_device", self.kernel),
        }
    }

    /// The address of the `__device__` table's first element.
    pub fn device_table(&self) -> String {
        match self.declared {
            Declared::Member => format!("{}.values", self.device_symbol()),
            Declared::Static => format!("{}()", self.device_symbol()),
            _ => self.device_symbol(),
        }
    }

    pub fn declarations(&self, rng: &mut Rng) -> String {
        let Self { kernel, len, .. } = self;
        let (element, holder) = (self.element.name, self.holder());
        let lead = match self.lead {
            0 => String::new(),
            lead => format!("{element} lead[{lead}]; "),
        };
        let types = format!(
            "struct {holder} {{ {lead}{element} values[{len}]; }};\n\
             struct {kernel}_Box {{ long long unused; {element}* pointer; }};\n"
        );
        let variables = match self.kind.home {
            Home::StackTable | Home::ParameterCopy => String::new(),
            Home::ConstantCopy => {
                format!("__constant__ {holder} {};\n", self.originals().join(", "))
            }
            Home::DeviceTable => self.declare_device_table(rng),
        };
        types + &variables
    }

    fn declare_device_table(&self, rng: &mut Rng) -> String {
        let (element, name) = (self.element.name, self.device_symbol());
        let alignment = rng.pick(&["", "", "__align__(16) "]);
        let array = format!("{alignment}{element} {name}[{}]", self.len);
        let mut values = || self.element.random_literals(self.len, rng);
        match self.declared {
            Declared::Plain => format!("__device__ {array};\n"),
            Declared::Initialised => format!("__device__ {array} = {{{}}};\n", values()),
            Declared::Member => format!("__device__ {} {name};\n", self.holder()),
            Declared::Const => format!("__device__ const {array} = {{{}}};\n", values()),
            Declared::Static => format!(
                "__device__ __forceinline__ const {element}* {name}() {{\n  \
                 static const {array} = {{{}}};\n  return {name};\n}}\n",
                values()
            ),
            Declared::Common => String::new(),
        }
    }

    /// What it adds to the end of the kernel's parameters.
    pub fn parameters(&self) -> String {
        let (element, holder, qualifier) = (self.element.name, self.holder(), self.qualifier);
        match self.kind.home {
            Home::StackTable | Home::ConstantCopy => String::new(),
            Home::ParameterCopy => {
                format!(", {qualifier}{holder} first, {qualifier}{holder} second")
            }
            Home::DeviceTable => format!(
                ", {element}* given, {}_Box box, {element}* const* buffer",
                self.kernel
            ),
        }
    }

    /// For launch number `launch`, from 0. Values reach the output by their bits, so any bytes will do.
    pub fn device_table_setup(&self, launch: usize, rng: &mut Rng) -> Option<DeviceTableSetup> {
        let is_const = matches!(self.declared, Declared::Const | Declared::Static);
        let keeps_its_values = is_const || (self.declared == Declared::Initialised && launch == 0);
        let random_bytes = || (0..self.bytes()).map(|_| rng.word() as u8).collect();
        (self.kind.home == Home::DeviceTable).then(|| DeviceTableSetup {
            symbol: self.device_symbol(),
            bytes: self.bytes() as usize,
            upload: (!keeps_its_values).then(random_bytes),
            points_at_table: !is_const && self.points_at_table[launch],
            offset: ((self.lead + self.pointed_index) * self.element.bytes()).into(),
        })
    }
}
