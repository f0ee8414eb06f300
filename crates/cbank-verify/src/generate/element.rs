//! The types that tables hold, and random values of them.

use crate::rng::Rng;
use Scalar::{F32, F64, I8, I16, I32, I64, U8, U16, U32};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scalar {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    F32,
    F64,
}

impl Scalar {
    pub fn bytes(self) -> u32 {
        match self {
            I8 | U8 => 1,
            I16 | U16 => 2,
            I32 | U32 | F32 => 4,
            I64 | F64 => 8,
        }
    }

    pub fn is_integer(self) -> bool {
        !matches!(self, F32 | F64)
    }

    /// The bits of a random value, in the low bytes.
    ///
    /// Floats have a full mantissa, so that fusing shows, and a magnitude from 1/16 to below 1/2,
    /// so that no recurrence reaches infinity or a NaN, whose payload is not promised.
    pub fn random(self, rng: &mut Rng) -> u64 {
        let bits = rng.bits();
        match self {
            F32 => bits & 0x807f_ffff | u64::from(rng.within(123..=125)) << 23,
            F64 => bits & 0x800f_ffff_ffff_ffff | u64::from(rng.within(1019..=1021)) << 52,
            _ => bits >> (64 - 8 * self.bytes()),
        }
    }

    pub fn random_literal(self, rng: &mut Rng) -> String {
        let bits = self.random(rng);
        match self {
            I8 => (bits as i8).to_string(),
            I16 => (bits as i16).to_string(),
            I32 => (bits as i32).to_string(),
            I64 => format!("{}ll", bits as i64),
            U8 | U16 | U32 => format!("{bits}u"),
            F32 => format!("{}f", f32::from_bits(bits as u32)),
            F64 => f64::from_bits(bits).to_string(),
        }
    }
}

/// A C++ type with no padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Element {
    pub name: &'static str,
    /// What follows an element to name each of its scalars, in memory order.
    pub fields: &'static [(&'static str, Scalar)],
}

impl Element {
    const fn new(name: &'static str, fields: &'static [(&'static str, Scalar)]) -> Self {
        Self { name, fields }
    }

    pub fn bytes(self) -> u32 {
        self.fields.iter().map(|(_, scalar)| scalar.bytes()).sum()
    }

    /// The inside of an initialiser for so many elements.
    pub fn random_literals(self, count: u32, rng: &mut Rng) -> String {
        let scalars = (0..count).flat_map(|_| self.fields);
        Vec::from_iter(scalars.map(|(_, scalar)| scalar.random_literal(rng))).join(", ")
    }

    /// A multiple of its alignment, of at most 16.
    pub fn alignment(self) -> u32 {
        1 << self.bytes().trailing_zeros()
    }
}

pub(super) const UNSIGNED: Element = Element::new("unsigned", &[("", U32)]);
pub(super) const FLOAT: Element = Element::new("float", &[("", F32)]);
pub(super) const UINT4: Element = Element::new(
    "uint4",
    &[(".x", U32), (".y", U32), (".z", U32), (".w", U32)],
);
pub(super) const FLOAT4: Element = Element::new(
    "float4",
    &[(".x", F32), (".y", F32), (".z", F32), (".w", F32)],
);
const DOUBLE2: Element = Element::new("double2", &[(".x", F64), (".y", F64)]);
const FLOAT2: Element = Element::new("float2", &[(".x", F32), (".y", F32)]);
const INT: Element = Element::new("int", &[("", I32)]);
const SHORT: Element = Element::new("short", &[("", I16)]);
const BYTE: Element = Element::new("unsigned char", &[("", U8)]);
const TAP: Element = Element::new(
    "Tap",
    &[
        (".tag", I8),
        (".flag", U8),
        (".delta", I16),
        (".weight", F32),
    ],
);
const RECORD: Element = Element::new(
    "Record",
    &[
        (".scale", F64),
        (".offset", I32),
        (".code", U16),
        (".bias", I8),
        (".kind", U8),
    ],
);

/// What a table of any type is read as, through a cast.
pub(super) const VIEWS: &[(u32, Element)] = &[
    (4, FLOAT4),
    (1, UINT4),
    (2, DOUBLE2),
    (2, Element::new("uint2", &[(".x", U32), (".y", U32)])),
    (1, FLOAT2),
    (2, UNSIGNED),
];

/// Elements of a table that holds indices into itself.
pub(super) const LINKS: &[(u32, Element)] = &[(4, UNSIGNED), (2, INT), (1, SHORT), (1, BYTE)];

/// Elements that hold an integer, with their weights.
pub(super) const WITH_INTEGER: &[(u32, Element)] = &[
    (3, Element::new("signed char", &[("", I8)])),
    (2, BYTE),
    (2, SHORT),
    (1, Element::new("unsigned short", &[("", U16)])),
    (2, INT),
    (5, UNSIGNED),
    (2, Element::new("long long", &[("", I64)])),
    (
        1,
        Element::new("char4", &[(".x", I8), (".y", I8), (".z", I8), (".w", I8)]),
    ),
    (1, Element::new("short2", &[(".x", I16), (".y", I16)])),
    (1, Element::new("int2", &[(".x", I32), (".y", I32)])),
    (1, UINT4),
    (
        1,
        Element::new("Pixel", &[(".r", U8), (".g", U8), (".b", U8)]),
    ),
    (1, TAP),
    (1, RECORD),
];

/// Elements that hold a float or a double, with their weights.
pub(super) const WITH_FLOAT: &[(u32, Element)] = &[
    (8, FLOAT),
    (4, Element::new("double", &[("", F64)])),
    (1, FLOAT2),
    (2, FLOAT4),
    (1, DOUBLE2),
    (
        1,
        Element::new("Point", &[(".x", F32), (".y", F32), (".z", F32)]),
    ),
    (1, TAP),
    (1, RECORD),
];
