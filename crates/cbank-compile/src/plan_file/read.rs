//! Parses a plan file. Every error has its line.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use cbank_opt::tuning::{KernelChoice, Launch, MOST_REGISTERS, TableChoice};
use cbank_opt::{Block, Place};
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor, value::MapAccessDeserializer};
use toml::Spanned;

use super::fold::FoldEntry;

/// It added `folds`. A plan with none is written as version 1, which every cbank reads.
pub const FORMAT_VERSION: i64 = 2;

/// What the file says of one kernel.
pub struct Entry {
    pub line: usize,
    /// Relative to the plan file. With none, the entry applies everywhere.
    pub sources: Vec<PathBuf>,
    pub may_be_absent: bool,
    pub choice: KernelChoice,
}

/// Read first, since a later format may have keys that this one does not.
#[derive(Deserialize)]
struct Header {
    format_version: Spanned<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format_version")]
    _version: i64,
    #[serde(default)]
    kernel: BTreeMap<Spanned<String>, KernelEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KernelEntry {
    #[serde(default)]
    sources: Vec<PathBuf>,
    #[serde(default)]
    may_be_absent: bool,
    #[serde(default)]
    tables: BTreeMap<String, TableEntry>,
    #[serde(default)]
    launches: Vec<LaunchEntry>,
    most_shared: Option<u64>,
    registers: Option<Registers>,
    #[serde(default)]
    folds: Vec<FoldEntry>,
    #[serde(default)]
    unroll: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LaunchEntry {
    block: Typed<Block>,
    #[serde(default)]
    dynamic_shared: u64,
    #[serde(default)]
    cooperative: bool,
}

#[derive(Deserialize)]
#[serde(try_from = "u32")]
struct Registers(u32);

impl TryFrom<u32> for Registers {
    type Error = String;

    fn try_from(count: u32) -> Result<Self, String> {
        let error = || {
            format!("`registers` is at most {MOST_REGISTERS}, so that every block size launches")
        };
        (count <= MOST_REGISTERS)
            .then_some(Self(count))
            .ok_or_else(error)
    }
}

struct TableEntry(TableChoice);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ByLanes {
    per_lane: Option<Typed<Place>>,
    uniform: Option<Typed<Place>>,
}

/// A value that is written as it is on the command line. A number needs no quotes.
struct Typed<T>(T);

/// The file's entries, by kernel name.
pub fn entries(path: &Path, text: &str) -> Result<BTreeMap<String, Entry>> {
    let line = |offset: usize| 1 + text.bytes().take(offset).filter(|&it| it == b'\n').count();
    let locate = |error: toml::de::Error| {
        let line = line(error.span().map_or(0, |span| span.start));
        anyhow!("{}:{line}: {}", path.display(), error.message())
    };
    let version = toml::from_str::<Header>(text)
        .map_err(locate)?
        .format_version;
    if !(1..=FORMAT_VERSION).contains(version.get_ref()) {
        bail!(
            "{}:{}: this cbank reads format_version 1 to {FORMAT_VERSION}, not {}",
            path.display(),
            line(version.span().start),
            version.get_ref(),
        );
    }
    let convert = |(name, entry): (Spanned<String>, KernelEntry)| {
        let launches = entry.launches.into_iter().map(|launch| Launch {
            block: launch.block.0,
            dynamic_shared: launch.dynamic_shared,
            is_cooperative: launch.cooperative,
        });
        let tables = entry.tables.into_iter().map(|(name, it)| (name, it.0));
        let entry = Entry {
            line: line(name.span().start),
            sources: entry.sources,
            may_be_absent: entry.may_be_absent,
            choice: KernelChoice {
                folds: entry.folds.into_iter().map(|it| it.0).collect(),
                unroll: entry.unroll,
                launches: launches.collect(),
                most_shared: entry.most_shared,
                registers: entry.registers.map(|it| it.0),
                tables: tables.collect(),
            },
        };
        (name.into_inner(), entry)
    };
    let file: File = toml::from_str(text).map_err(locate)?;
    Ok(file.kernel.into_iter().map(convert).collect())
}

fn typed<T: FromStr<Err: fmt::Display>, E: de::Error>(text: &str) -> Result<T, E> {
    (text.parse()).map_err(|error| E::custom(format_args!("`{text}`: {error}")))
}

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Typed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => typed(&text).map(Self),
            other => typed(&other.to_string()).map(Self),
        }
    }
}

impl<'de> Deserialize<'de> for TableEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TableVisitor).map(Self)
    }
}

struct TableVisitor;

impl<'de> Visitor<'de> for TableVisitor {
    type Value = TableChoice;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(r#"a place such as "banked", or { per_lane = ..., uniform = ... }"#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<TableChoice, E> {
        let place = Some(typed(text)?);
        Ok(TableChoice {
            per_lane: place,
            uniform: place,
        })
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<TableChoice, M::Error> {
        let ByLanes { per_lane, uniform } = ByLanes::deserialize(MapAccessDeserializer::new(map))?;
        Ok(TableChoice {
            per_lane: per_lane.map(|it| it.0),
            uniform: uniform.map(|it| it.0),
        })
    }
}
