//! One fold of a plan file: `{ param2 = 110, blockDim.x = 256, "settings+4" = 0.5 }`.

use std::collections::BTreeMap;
use std::fmt;

use cbank_opt::tuning::{Fold, Source, Value};
use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use toml_edit::InlineTable;

pub struct FoldEntry(pub Fold);

struct Number(Value);

impl<'de> Deserialize<'de> for FoldEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FoldVisitor).map(Self)
    }
}

struct FoldVisitor;

impl<'de> Visitor<'de> for FoldVisitor {
    type Value = Fold;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a set of values such as { param2 = 110, blockDim.x = 256 }")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Fold, M::Error> {
        let mut fold = Fold::new();
        let mut add = |name: String, Number(value)| {
            let source = name.parse::<Source>();
            let source = source.map_err(|it| Error::custom(format_args!("`{name}`: {it}")))?;
            match fold.insert(source, value) {
                Some(_) => Err(Error::custom(format_args!("`{name}` is given twice"))),
                None => Ok(()),
            }
        };
        while let Some(name) = map.next_key::<String>()? {
            // TOML reads `blockDim.x` as a table with the key `x`.
            if let "blockDim" | "gridDim" = name.as_str() {
                for (axis, number) in map.next_value::<BTreeMap<String, Number>>()? {
                    add(format!("{name}.{axis}"), number)?;
                }
            } else {
                add(name, map.next_value()?)?;
            }
        }
        Ok(fold)
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(number) => number.into(),
            toml::Value::Float(number) => number.into(),
            toml::Value::Boolean(is_true) => i64::from(is_true).into(),
            toml::Value::String(text) => {
                (text.parse()).map_err(|it| Error::custom(format_args!("`{text}`: {it}")))?
            }
            toml::Value::Table(_) => {
                return Err(Error::custom(
                    "expected a number; a field goes by its offset in bytes, as in \"settings+4\"",
                ));
            }
            other => return Err(Error::custom(format_args!("`{other}` is not a number"))),
        }))
    }
}

pub fn inline(fold: &Fold) -> InlineTable {
    let mut table = InlineTable::new();
    for (source, &value) in fold {
        let name = source.to_string();
        match (source, name.split_once('.')) {
            (Source::BlockDim(_) | Source::GridDim(_), Some((size, axis))) => {
                let axes = table.get_or_insert(size, InlineTable::new());
                let axes = axes.as_inline_table_mut().expect("it was made as one");
                axes.set_dotted(true);
                axes.insert(axis, number(value));
            }
            _ => drop(table.insert(name, number(value))),
        }
    }
    table
}

/// A plain number wherever the kernel would get the same bits from it.
fn number(value: Value) -> toml_edit::Value {
    let text = value.to_string();
    let plain = match value {
        Value::Aligned => None,
        Value::Integer(number) => i64::try_from(number).ok().map(Into::into),
        Value::Float32(bits) => (text.strip_suffix('f'))
            .and_then(|digits| digits.parse::<f64>().ok())
            .filter(|&it| (it as f32).to_bits() == bits)
            .and_then(|it| format!("{it:?}").parse().ok()),
        Value::Float64(bits) => (text.parse().ok()).filter(|_| f64::from_bits(bits).is_finite()),
    };
    plain.unwrap_or_else(|| text.into())
}
