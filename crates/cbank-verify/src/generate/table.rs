//! A kernel's tables: their declarations and their contents.

use super::element::{Element, Scalar, UNSIGNED, WITH_FLOAT, WITH_INTEGER};
use super::{BANK_BYTES, PARAMETER_BYTES};
use crate::rng::Rng;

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
}

impl Table {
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
            tables.push(Self {
                name: "params.values".to_owned(),
                element,
                len: PARAMETER_BYTES as u32 / element.bytes(),
                storage: Storage::Parameter,
                aligned: false,
                unread: 0,
            });
        }
        tables
    }

    /// Four rows of 256 words, for [`Body::sliced_reads`](super::body::Body::sliced_reads) alone.
    pub fn slices(kernel: &str, rng: &mut Rng) -> Self {
        Self {
            name: format!("{kernel}_slices"),
            element: UNSIGNED,
            len: 4 * 256 + rng.pick(&[0, 4, 7]),
            storage: Storage::Uploaded,
            aligned: rng.one_in(3),
            unread: 0,
        }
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
        Self {
            name,
            element,
            len,
            storage: if initialised {
                Storage::Initialised
            } else {
                Storage::Uploaded
            },
            aligned: rng.one_in(3),
            unread: 0,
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
        let mut text = format!(
            "__constant__ {alignment}{} {name}[{len}{unread}]",
            self.element.name
        );
        if self.storage == Storage::Initialised {
            let values: Vec<_> = self
                .scalars()
                .map(|scalar| scalar.random_literal(rng))
                .collect();
            text += &format!(" = {{{}}}", values.join(", "));
        }
        text + ";\n"
    }

    pub fn random_contents(&self, rng: &mut Rng) -> Vec<u8> {
        self.scalars()
            .flat_map(|scalar| {
                let bytes = scalar.random(rng).to_le_bytes();
                bytes.into_iter().take(scalar.bytes() as usize)
            })
            .collect()
    }

    fn scalars(&self) -> impl Iterator<Item = Scalar> {
        (0..self.len).flat_map(|_| self.element.fields.iter().map(|&(_, scalar)| scalar))
    }
}
