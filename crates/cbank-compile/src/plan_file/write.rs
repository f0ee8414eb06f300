//! Writes entries into a plan file, and keeps the user's comments and other entries.

use anyhow::{Context, Result};
use cbank_binary::{demangle, short_name};
use cbank_opt::tuning::{KernelChoice, Launch, TableChoice};
use cbank_text::plain;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, Value, value};

use super::fold;
use super::read::FORMAT_VERSION;

const PREAMBLE: &str = "\
# The plan that `cbank nvcc`, `optimize` and `check` follow. `cbank tune` wrote it, and you may edit it.
# A table's place is constant, global, shared, banked, safe or fast.
# shared, banked and fast copy the table to shared memory. A kernel that uses dynamic shared memory, or whose
# listed launches are cooperative, gets safe's choice instead. Tune again if you change how a kernel is launched.
# Each of a kernel's folds is a set of values that it gets a faster body for. Other values run its original body.
";

/// Starts the comment that tune writes above an entry. Other comments there are the user's.
const MEASURED: &str = "# Measured: ";

/// An entry to write.
pub struct NewEntry {
    /// The kernel's C++ name.
    pub kernel: String,
    /// Relative to the plan file.
    pub sources: Vec<String>,
    /// Whether a source is also compiled in a way that leaves the kernel out.
    pub may_be_absent: bool,
    /// Its launches, placements and folds.
    pub choice: KernelChoice,
    /// The gain, for a comment above the entry.
    pub measured: Option<String>,
}

impl NewEntry {
    /// Whether the kernel is built in any other way than with no entry.
    pub fn chooses_anything(&self) -> bool {
        self.choice != KernelChoice::default()
    }
}

/// Takes the text of a valid plan file, or none. Each entry replaces the kernel's old one, and one
/// that chooses nothing is written only to do that.
pub fn updated(text: &str, entries: &[NewEntry]) -> Result<String> {
    let blank = format!("{PREAMBLE}format_version = 1\n");
    let mut file: DocumentMut = if text.is_empty() { &blank } else { text }.parse()?;
    let is_new = |it: &KernelChoice| !it.folds.is_empty() || it.registers.is_some();
    let version = file["format_version"].as_value_mut();
    if let Some(version) = version.filter(|_| entries.iter().any(|it| is_new(&it.choice))) {
        let comments = version.decor().clone();
        *version = FORMAT_VERSION.into();
        *version.decor_mut() = comments;
    }
    let kernels = file.entry("kernel").or_insert_with(toml_edit::table);
    let mut all = std::mem::take(kernels)
        .into_table()
        .ok()
        .context("`kernel` is not a table")?;
    all.set_implicit(true);
    for entry in entries {
        // An entry under a more exact name of the kernel would override this one.
        let is_its_name =
            |name: &str| demangle(name) == entry.kernel || short_name(name) == entry.kernel;
        let old = all
            .iter()
            .find(|it| is_its_name(it.0))
            .map(|it| it.1.clone());
        // One under its bare name would apply in place of none.
        if old.is_none()
            && !entry.chooses_anything()
            && !all.contains_key(&short_name(&entry.kernel))
        {
            continue;
        }
        all.retain(|name, _| name == entry.kernel || !is_its_name(name));
        let mut table = table(entry);
        let old = old.as_ref().and_then(Item::as_table);
        let comments = old
            .and_then(|old| old.decor().prefix()?.as_str())
            .unwrap_or("\n");
        let own = comments
            .split_inclusive('\n')
            .filter(|it| !it.starts_with(MEASURED));
        let measured = entry
            .measured
            .iter()
            .map(|it| format!("{MEASURED}{}\n", plain(it)));
        let comments: String = own.map(String::from).chain(measured).collect();
        table.decor_mut().set_prefix(comments);
        all.insert(&entry.kernel, Item::Table(table));
    }
    *kernels = Item::Table(all);
    Ok(file.to_string())
}

fn table(entry: &NewEntry) -> Table {
    let (choice, mut table) = (&entry.choice, Table::new());
    table["sources"] = value(Array::from_iter(&entry.sources));
    if entry.may_be_absent {
        table["may_be_absent"] = value(true);
    }
    if !choice.launches.is_empty() {
        table["launches"] = value(Array::from_iter(choice.launches.iter().map(launch)));
    }
    if let Some(bytes) = choice.most_shared {
        table["most_shared"] = value(bytes as i64);
    }
    if let Some(count) = choice.registers {
        table["registers"] = value(i64::from(count));
    }
    let places = choice.tables.iter().map(|(name, it)| (name, places(*it)));
    let mut tables = Table::from_iter(places);
    tables.set_dotted(true);
    table["tables"] = Item::Table(tables);
    if !choice.folds.is_empty() {
        let mut folds = Array::from_iter(choice.folds.iter().map(fold::inline));
        (folds.iter_mut()).for_each(|it| it.decor_mut().set_prefix("\n    "));
        folds.set_trailing_comma(true);
        folds.set_trailing("\n");
        table["folds"] = value(folds);
    }
    if choice.unroll {
        table["unroll"] = value(true);
    }
    table
}

fn launch(launch: &Launch) -> InlineTable {
    let block = match launch.block.extents() {
        [x, 1, 1] => format!("{x}"),
        [x, y, 1] => format!("{x},{y}"),
        [x, y, z] => format!("{x},{y},{z}"),
    };
    let mut table = InlineTable::new();
    table.insert("block", block.into());
    table.insert("dynamic_shared", (launch.dynamic_shared as i64).into());
    if launch.is_cooperative {
        table.insert("cooperative", true.into());
    }
    table
}

/// A kind of read that the kernel does not have needs no place of its own.
fn places(choice: TableChoice) -> Value {
    match (choice.per_lane, choice.uniform) {
        (Some(per_lane), Some(uniform)) if per_lane != uniform => {
            let both = [("per_lane", per_lane), ("uniform", uniform)];
            InlineTable::from_iter(both.map(|(key, place)| (key, place.to_string()))).into()
        }
        (per_lane, uniform) => per_lane.or(uniform).unwrap_or_default().to_string().into(),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use cbank_opt::{Block, Place, Placement};

    use super::*;
    use crate::plan_file::read;

    fn entry(kernel: &str, measured: &str) -> NewEntry {
        let places = TableChoice {
            per_lane: Some(Place::Forced(Placement::Banked)),
            uniform: Some(Place::Safe),
        };
        let launch = Launch {
            block: Block::new(16, 4, 2).unwrap(),
            dynamic_shared: 512,
            is_cooperative: true,
        };
        NewEntry {
            kernel: kernel.to_owned(),
            sources: vec!["src/caf\u{e9} 1.cu".to_owned()],
            may_be_absent: true,
            choice: KernelChoice {
                folds: Vec::new(),
                unroll: true,
                launches: vec![launch],
                most_shared: Some(4096),
                registers: None,
                tables: [(kernel.to_owned(), places)].into(),
            },
            measured: Some(measured.to_owned()),
        }
    }

    #[test]
    fn any_name_reads_back_as_it_was_written() {
        for name in ["f<'\"', 1>(int*, a::b)", "a.b]\n[kernel.c", "\u{1b}[31m\\"] {
            let entries = [entry(name, "")];
            let text = updated("", &entries).unwrap();
            let file = read::entries(Path::new("cbank.toml"), &text).unwrap();
            assert_eq!(
                Vec::from_iter(file.iter().map(|(name, it)| (name, &it.choice))),
                [(&entries[0].kernel, &entries[0].choice)]
            );
            assert!(!text.contains('\u{1b}'));
        }
    }

    #[test]
    fn registers_need_version_2_and_have_to_let_every_block_launch() {
        let mut new = entry("k", "");
        new.choice.registers = Some(64);
        let (path, text) = (Path::new("cbank.toml"), updated("", &[new]).unwrap());
        assert!(text.contains("format_version = 2"));
        assert_eq!(
            read::entries(path, &text).unwrap()["k"].choice.registers,
            Some(64)
        );
        let error = read::entries(path, &text.replace("= 64", "= 65"))
            .err()
            .unwrap();
        assert!(error.to_string().contains("`registers` is at most 64"));
    }

    #[test]
    fn an_entry_that_would_override_the_new_one_goes() {
        let text = updated(
            "format_version = 1\n[kernel._Z1kPj]\n",
            &[entry("k(unsigned int*)", "")],
        );
        assert!(!text.unwrap().contains("_Z1kPj"));
    }

    #[test]
    fn a_templates_entry_takes_the_place_and_the_comments_of_the_one_under_its_signature() {
        let old = "format_version = 1\n# Mine.\n[kernel.'void k<(long)8>(int*)']\n";
        let text = updated(old, &[entry("k<8>", "2x")]).unwrap();
        assert!(
            !text.contains("void") && text.contains("# Mine.\n# Measured: 2x\n[kernel.\"k<8>\"]")
        );
    }

    #[test]
    fn every_folded_value_reads_back_with_its_bits() {
        use cbank_opt::tuning::Type::{Float32, Float64, Int8, Int32, Int64};
        let values = [
            ("param1", Int32, 0xffff_fffd),
            ("param2+8", Int64, 1 << 63),
            ("param3", Int8, 1),
            ("param4", Float32, 0.1f32.to_bits().into()),
            ("param5", Float32, 1 << 31),
            ("param6", Float32, 0x7fc0_0001),
            // Its shortest digits round to its neighbour when they are read as a double first.
            ("param7", Float32, 0x15ae_43fd),
            ("param8", Float64, 1e300f64.to_bits()),
            ("param9", Float64, f64::NEG_INFINITY.to_bits()),
            ("blockDim.x", Int32, 16),
            ("blockDim.y", Int32, 8),
            ("n::settings+12", Float64, 2f64.to_bits()),
        ];
        let mut new = entry("k", "");
        let fold = values.map(|(name, ty, bits)| (name.parse().unwrap(), ty.value(bits)));
        new.choice.folds = vec![fold.into(); 2];
        let text = updated("format_version = 1 # Mine.\n", &[new]).unwrap();
        assert!(text.starts_with("format_version = 2 # Mine."));
        for part in [
            "\n    { param1 = -3, ",
            "param4 = 0.1,",
            "blockDim.x = 16, blockDim.y = 8",
        ] {
            assert!(text.contains(part), "{text}");
        }
        let file = read::entries(Path::new("cbank.toml"), &text).unwrap();
        for (name, ty, bits) in values {
            let value = file["k"].choice.folds[1][&name.parse().unwrap()];
            assert_eq!(ty.bits(value), Some(bits), "{name}");
        }
    }

    #[test]
    fn an_entry_that_chooses_nothing_is_written_only_over_an_old_one() {
        let nothing = [NewEntry {
            choice: KernelChoice::default(),
            ..entry("k(int)", "")
        }];
        assert!(!updated("", &nothing).unwrap().contains("[kernel"));
        let old = "format_version = 2\n# Mine.\n[kernel.'k(int)']\nfolds = [{ param0 = 1 }]\n";
        let text = updated(old, &nothing).unwrap();
        assert!(
            text.contains("# Mine.") && !text.contains("folds"),
            "{text}"
        );
    }

    #[test]
    fn tuning_again_keeps_the_owners_comments_and_other_entries() {
        let own = "format_version = 1 # so far\n\n# Slow on purpose.\n[kernel.b]\ntables.t = 'constant'\n";
        let first = updated(own, &[entry("a", "2x")]).unwrap();
        let edited = first.replace("# Measured", "# Checked on Monday.\n# Measured");
        let second = updated(&edited, &[entry("a", "3x")]).unwrap();
        assert!(second.starts_with(own));
        assert_eq!(second, edited.replace("2x", "3x"));
    }
}
