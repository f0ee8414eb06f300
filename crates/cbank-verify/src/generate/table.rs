//! A kernel's tables: their declarations and their contents.

use super::element::{Element, LINKS, Scalar, UNSIGNED, WITH_FLOAT, WITH_INTEGER};
use crate::rng::Rng;

/// The size of the bank that holds a module's `__constant__` variables.
pub const BANK_BYTES: u32 = 64 * 1024;
/// The size of the struct that every kernel takes by value.
pub const PARAMETER_BYTES: usize = 384;
/// The size of the parameter that is read past its ends. Its two neighbours are smaller.
pub const WINDOW_BYTES: usize = 192;
/// How far a read may go past an end of a symbol, and of the parameter that has neighbours.
pub(super) const SYMBOL_REACH_BYTES: u32 = 512;
pub(super) const WINDOW_REACH_BYTES: u32 = 128;
/// Added to a link, this takes it out of the bank, and does so twice over too.
pub(super) const FAR_LINK: u32 = 1 << 20;
/// The length of the tables of links on either side of the one that is chased.
const SPARE_LINKS: u32 = 8;

/// Contents that are indices into a table of this length.
#[derive(Clone, Copy, Debug)]
struct Links {
    len: u32,
    /// One in so many leads out of it.
    stray_odds: Option<u32>,
}

impl Links {
    /// A stray link leads to a spare one, to the table itself by wrapping, or to a 0. So a chase
    /// never meets a value that is no link.
    fn random(self, scalar: Scalar, rng: &mut Rng) -> u64 {
        let (inside, spare) = (rng.below(self.len), rng.below(SPARE_LINKS));
        if !self.stray_odds.is_some_and(|odds| rng.one_in(odds)) {
            return inside.into();
        }
        let is_word = u32::from(scalar.bytes() == 4);
        let link = rng.weighted(&[
            (1, self.len),
            (1, self.len + spare),
            (u32::from(scalar != Scalar::U8), !spare),
            (is_word, inside + (1 << 30)),
            (is_word, inside + FAR_LINK),
        ]);
        link.into()
    }
}

/// Where a table lives, and who fills it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Storage {
    /// `__constant__`, uploaded before each launch.
    Uploaded,
    /// `__constant__` with an initialiser, which the first launch sees and an upload replaces.
    Initialised,
    /// An array in a struct that the kernel takes by value.
    Parameter,
}

#[derive(Clone, Debug)]
pub(super) struct Table {
    pub name: String,
    pub element: Element,
    /// How many elements the kernel may read.
    pub len: u32,
    pub storage: Storage,
    /// Whether it is declared `__align__(16)`.
    pub aligned: bool,
    /// Elements after `len`, which only take up room in the bank.
    pub unread: u32,
    /// Where this matters, how far it starts past a multiple of 16 bytes.
    pub skew: Option<u32>,
    links: Option<Links>,
}

impl Table {
    fn new(name: String, element: Element, len: u32, storage: Storage) -> Self {
        Self {
            name,
            element,
            len,
            storage,
            aligned: false,
            unread: 0,
            skew: None,
            links: None,
        }
    }

    pub fn uploaded(name: String, element: Element, len: u32) -> Self {
        Self::new(name, element, len, Storage::Uploaded)
    }

    /// Two to five tables. The first holds integers and the second floats, and both are symbols.
    pub fn random_set(kernel: &str, rng: &mut Rng) -> Vec<Self> {
        let mut elements = vec![rng.weighted(WITH_INTEGER), rng.weighted(WITH_FLOAT)];
        for _ in 0..rng.below(3) {
            // A repeated type lets a pointer choose between two tables.
            let twin = rng.pick(&elements);
            let (integer, float) = (rng.weighted(WITH_INTEGER), rng.weighted(WITH_FLOAT));
            elements.push(rng.pick(&[twin, twin, integer, float]));
        }
        let mut tables: Vec<_> = (elements.iter().enumerate())
            .map(|(number, &element)| Self::symbol(format!("{kernel}_t{number}"), element, rng))
            .collect();
        if rng.one_in(3) {
            let element = rng.pick(&elements);
            tables.push(Self::parameter("params", element, PARAMETER_BYTES));
        }
        tables
    }

    /// A table of integers and a longer one of floats, which hold several rows and can be swept.
    pub fn long_pair(kernel: &str, rng: &mut Rng) -> Vec<Self> {
        let kinds = [
            (WITH_INTEGER, [1024, 2048, 4096]),
            (WITH_FLOAT, [2048, 4096, 6144]),
        ];
        let table = |(number, (elements, sizes)): (usize, (_, [u32; 3]))| {
            let element: Element = rng.weighted(elements);
            let len = rng.pick(&sizes) / element.bytes();
            Self {
                aligned: rng.one_in(3),
                ..Self::uploaded(format!("{kernel}_t{number}"), element, len)
            }
        };
        kinds.into_iter().enumerate().map(table).collect()
    }

    /// Four rows of 256 words, for [`Body::sliced_reads`](super::body::Body::sliced_reads) alone.
    pub fn slices(kernel: &str, rng: &mut Rng) -> Self {
        let len = 4 * 256 + rng.pick(&[0, 4, 7]);
        Self {
            aligned: rng.one_in(3),
            ..Self::new(format!("{kernel}_slices"), UNSIGNED, len, Storage::Uploaded)
        }
    }

    /// A table of indices into itself, between two short ones that lead back into it.
    pub fn links(kernel: &str, strays: bool, rng: &mut Rng) -> [Self; 3] {
        let element = rng.weighted(LINKS);
        let mut len = rng.pick(&[16, 64, 200, 256, 256, 300, 1024]);
        if element.bytes() == 1 {
            len = len.min(256 - SPARE_LINKS);
        }
        let stray_odds = strays.then(|| len / rng.pick(&[1, 2, 8]));
        let parts = [
            ("lead", SPARE_LINKS, None),
            ("next", len, stray_odds),
            ("tail", SPARE_LINKS, None),
        ];
        parts.map(|(part, own_len, stray_odds)| Self {
            links: Some(Links { len, stray_odds }),
            ..Self::new(
                format!("{kernel}_{part}"),
                element,
                own_len,
                Storage::Uploaded,
            )
        })
    }

    /// The parameter that stray reads start from. Its address is never passed on or stepped, since
    /// the compiler would then read it through a generic pointer.
    pub fn window(rng: &mut Rng) -> Self {
        let elements = rng.pick(&[WITH_INTEGER, WITH_FLOAT]);
        let mut window = Self::parameter("window", rng.weighted(elements), WINDOW_BYTES);
        window.choose_skew(rng);
        window
    }

    fn parameter(name: &str, element: Element, bytes: usize) -> Self {
        let len = bytes as u32 / element.bytes();
        Self::new(format!("{name}.values"), element, len, Storage::Parameter)
    }

    /// Puts it at a known distance from a multiple of 16 bytes.
    pub fn choose_skew(&mut self, rng: &mut Rng) {
        let alignment = if self.aligned {
            16
        } else {
            self.element.alignment()
        };
        let skew: u32 = rng.pick(&[0, 1, 2, 4, 8, 8, 8, 12]);
        self.skew = Some(skew.next_multiple_of(alignment) % 16);
    }

    /// How many elements a read may go past either end.
    pub fn reach(&self) -> u32 {
        let bytes = if self.is_symbol() {
            SYMBOL_REACH_BYTES
        } else {
            WINDOW_REACH_BYTES
        };
        bytes / self.element.bytes()
    }

    /// The most room that it takes in the bank, with what aligns it.
    pub fn bank_bytes(&self) -> u32 {
        self.bytes() + 15 + self.skew.map_or(0, |_| 16)
    }

    fn symbol(name: String, element: Element, rng: &mut Rng) -> Self {
        let sizes = [
            (3, 32),
            (4, 128),
            (4, 256),
            (6, 1024),
            (3, 2048),
            (2, 4096),
            (1, 12288),
        ];
        let mut len = (rng.weighted(&sizes) / element.bytes()).max(4);
        if rng.one_in(3) {
            len += rng.within(1..=7);
        }
        let initialised = len <= 64 && rng.one_in(3);
        let storage = match initialised {
            true => Storage::Initialised,
            false => Storage::Uploaded,
        };
        Self {
            aligned: rng.one_in(3),
            ..Self::new(name, element, len, storage)
        }
    }

    /// Lengthens the symbols until they no longer fit the bank together.
    pub fn overflow_the_bank(tables: &mut [Self], rng: &mut Rng) {
        let symbols = tables.iter().filter(|table| table.is_symbol()).count() as u32;
        for table in tables.iter_mut().filter(|table| table.is_symbol()) {
            let bytes = BANK_BYTES / symbols + rng.below(BANK_BYTES / 2);
            table.unread = bytes.div_ceil(table.element.bytes());
        }
    }

    pub fn is_symbol(&self) -> bool {
        self.storage != Storage::Parameter
    }

    /// The size of the part that the kernel may read.
    pub fn bytes(&self) -> u32 {
        self.len * self.element.bytes()
    }

    pub fn declare_symbol(&self, rng: &mut Rng) -> String {
        let Self { name, len, .. } = self;
        let alignment = if self.aligned { "__align__(16) " } else { "" };
        let unread = match self.unread {
            0 => String::new(),
            count => format!(" + UNREAD({count})"),
        };
        let mut text = self.skew.map_or(String::new(), |skew| {
            let bytes = if skew == 0 { 16 } else { skew };
            format!("__constant__ __align__(16) char {name}_anchor[{bytes}];\n")
        });
        text += &format!(
            "__constant__ {alignment}{} {name}[{len}{unread}]",
            self.element.name
        );
        if self.storage == Storage::Initialised {
            text += &format!(" = {{{}}}", self.element.random_literals(self.len, rng));
        }
        text + ";\n"
    }

    pub fn random_contents(&self, rng: &mut Rng) -> Vec<u8> {
        self.scalars()
            .flat_map(|scalar| {
                let bits = match self.links {
                    Some(links) => links.random(scalar, rng),
                    None => scalar.random(rng),
                };
                bits.to_le_bytes().into_iter().take(scalar.bytes() as usize)
            })
            .collect()
    }

    fn scalars(&self) -> impl Iterator<Item = Scalar> {
        (0..self.len).flat_map(|_| self.element.fields.iter().map(|&(_, scalar)| scalar))
    }
}
