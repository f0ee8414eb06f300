//! A value that is folded, its type, and how it is written.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind};

/// What an [aligned](Value::Aligned) pointer is a multiple of: the size of the widest load.
pub const ALIGNMENT: u64 = 16;

/// The type in which a kernel reads a source. PTX does not say whether an integer is signed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Type {
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    /// Its address is never folded, only its being [aligned](Value::Aligned).
    Pointer,
}

impl Type {
    /// Its size.
    pub fn bytes(self) -> u32 {
        match self {
            Self::Int8 => 1,
            Self::Int16 => 2,
            Self::Int32 | Self::Float32 => 4,
            Self::Int64 | Self::Float64 | Self::Pointer => 8,
        }
    }

    /// Whether a fold can match a launch in which a source has these bits. Only a pointer can rule that out.
    pub fn can_fold(self, bits: u64) -> bool {
        self != Self::Pointer || bits.is_multiple_of(ALIGNMENT)
    }

    /// The value that the low bytes of `bits` hold. An integer is taken as signed, and a pointer as aligned.
    pub fn value(self, bits: u64) -> Value {
        let unused = 64 - 8 * self.bytes();
        match self {
            Self::Float32 => Value::Float32(bits as u32),
            Self::Float64 => Value::Float64(bits),
            Self::Pointer => Value::Aligned,
            _ => Value::Integer(((bits << unused) as i64 >> unused).into()),
        }
    }

    /// A value's bits in this type, if it fits. An integer fits in its signed or its unsigned range.
    /// A number that is given for a float is rounded to it, as in C.
    pub fn bits(self, value: Value) -> Option<u64> {
        let width = 8 * self.bytes();
        match (self, value) {
            (Self::Pointer, Value::Aligned) => Some(0),
            (Self::Pointer, _) | (_, Value::Aligned) => None,
            (Self::Float32, Value::Float32(bits)) => Some(bits.into()),
            (Self::Float64, Value::Float64(bits)) => Some(bits),
            (Self::Float32, Value::Integer(number)) => Some((number as f32).to_bits().into()),
            (Self::Float64, Value::Integer(number)) => Some((number as f64).to_bits()),
            (Self::Float32, Value::Float64(bits)) => {
                let wide = f64::from_bits(bits);
                let fits = wide.is_infinite() || (wide as f32).is_finite();
                fits.then(|| (wide as f32).to_bits().into())
            }
            (Self::Float64, Value::Float32(bits)) => {
                let narrow = f32::from_bits(bits);
                (!narrow.is_nan()).then(|| f64::from(narrow).to_bits())
            }
            (_, Value::Integer(number)) => (-(1 << (width - 1))..1 << width)
                .contains(&number)
                .then_some(number as u64 & u64::MAX >> (64 - width)),
            (_, Value::Float32(_) | Value::Float64(_)) => None,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Int8 => "8-bit integer",
            Self::Int16 => "16-bit integer",
            Self::Int32 => "32-bit integer",
            Self::Int64 => "64-bit integer",
            Self::Float32 => "float",
            Self::Float64 => "double",
            Self::Pointer => "pointer",
        })
    }
}

/// A number, or what is known of a pointer. A float is held as its bits, so -0.0 is not 0.0 and a NaN equals itself.
///
/// It is written `-3`, `0xff`, `0.5f` (a `float`) or `0.5` (a `double`). Any float can also be written as
/// its bits, as in PTX: `0f7FC00000` or `0d7FF0000000000000`. What `Display` writes parses to the same value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Value {
    /// An integer of any width. It takes that of its source.
    Integer(i128),
    /// The bits of a `float`.
    Float32(u32),
    /// The bits of a `double`.
    Float64(u64),
    /// Any pointer that is a multiple of 16, as those of `cudaMalloc` are. It is written `aligned`.
    Aligned,
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number.into())
    }
}

impl From<f32> for Value {
    fn from(number: f32) -> Self {
        Self::Float32(number.to_bits())
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Float64(number.to_bits())
    }
}

impl From<Value> for String {
    fn from(value: Value) -> Self {
        value.to_string()
    }
}

impl TryFrom<String> for Value {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&match *self {
            Self::Aligned => "aligned".to_owned(),
            Self::Integer(number) => number.to_string(),
            Self::Float32(bits) => match f32::from_bits(bits) {
                number if number.is_finite() => format!("{number:?}f"),
                _ => format!("0f{bits:08X}"),
            },
            Self::Float64(bits) => match f64::from_bits(bits) {
                number if number.is_finite() => format!("{number:?}"),
                _ => format!("0d{bits:016X}"),
            },
        })
    }
}

impl FromStr for Value {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim().to_ascii_lowercase();
        let hex = |digits: &str| {
            let is_plain = digits.bytes().all(|it| it.is_ascii_hexdigit());
            u64::from_str_radix(digits, 16).ok().filter(|_| is_plain)
        };
        let value = match (text.split_at_checked(2), text.strip_suffix('f')) {
            _ if text == "aligned" => Some(Self::Aligned),
            (Some(("0x", digits)), _) => hex(digits).map(|it| Self::Integer(it.into())),
            (Some(("0f", digits)), _) if digits.len() == 8 => {
                hex(digits).map(|it| Self::Float32(it as u32))
            }
            (Some(("0d", digits)), _) if digits.len() == 16 => hex(digits).map(Self::Float64),
            (_, Some(number)) => {
                (number.parse::<f32>().ok().filter(|it| it.is_finite())).map(Self::from)
            }
            _ if text.contains(['.', 'e']) => {
                (text.parse::<f64>().ok().filter(|it| it.is_finite())).map(Self::from)
            }
            _ => text.parse().ok().map(Self::Integer),
        };
        let expected = "expected a number such as 3, 0xff, 0.5f or 0.5, \
                        a float's bits such as 0f7FC00000, or `aligned` for a pointer";
        value.ok_or_else(|| Error::new(ErrorKind::BadOption, None, expected))
    }
}
