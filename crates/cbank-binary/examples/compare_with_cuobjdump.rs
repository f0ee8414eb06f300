//! Checks the readers against the `cuobjdump` on the `PATH`, on real libraries.
//!
//! `cargo run --release -p cbank-binary --example compare_with_cuobjdump -- sizes|params FILE...`
//!
//! Each side is reduced to a list of facts, one line each, and the two lists must be equal.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};

use cbank_binary::{Binary, EntryKind, Layout};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Lines<'a> = &'a mut dyn Iterator<Item = String>;

struct Comparison {
    flag: &'static str,
    ours: fn(&Layout) -> Vec<String>,
    theirs: fn(Lines) -> Vec<String>,
}

fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    let comparison = match arguments.next().as_deref() {
        Some("sizes") => Comparison {
            flag: "-res-usage",
            ours: our_sizes,
            theirs: their_sizes,
        },
        Some("params") => Comparison {
            flag: "-elf",
            ours: our_params,
            theirs: their_params,
        },
        _ => return Err("usage: compare_with_cuobjdump sizes|params FILE...".into()),
    };
    let mut all_agree = true;
    for file in arguments {
        all_agree &= compare(&file, &comparison)?;
    }
    Ok(if all_agree {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn compare(file: &str, comparison: &Comparison) -> Result<bool> {
    let bytes = std::fs::read(file)?;
    let entries = Binary::parse(&bytes)?
        .units
        .into_iter()
        .flat_map(|unit| unit.entries);
    let (mut cubins, mut ours) = (0, Vec::new());
    for entry in entries.filter(|entry| entry.kind() == EntryKind::Cubin) {
        cubins += 1;
        ours.extend((comparison.ours)(&Layout::of(&entry)?));
    }

    let mut cuobjdump = Command::new("cuobjdump");
    let mut child = cuobjdump
        .args(["-all", comparison.flag, file])
        .stdout(Stdio::piped())
        .spawn()?;
    let output = BufReader::new(child.stdout.take().ok_or("no pipe")?).split(b'\n');
    let mut lines = output.map_while(|line| Some(String::from_utf8_lossy(&line.ok()?).into()));
    let theirs = (comparison.theirs)(&mut lines);
    if !child.wait()?.success() {
        return Err(format!("cuobjdump cannot read {file}").into());
    }

    let mut surplus: BTreeMap<&str, i64> = BTreeMap::new();
    ours.iter()
        .for_each(|fact| *surplus.entry(fact).or_default() += 1);
    theirs
        .iter()
        .for_each(|fact| *surplus.entry(fact).or_default() -= 1);
    surplus.retain(|_, count| *count != 0);
    println!(
        "{file}: {cubins} cubins, {} facts, {} differ",
        theirs.len(),
        surplus.len()
    );
    for (fact, count) in surplus.iter().take(10) {
        println!(
            "  only {}: {fact}",
            if *count > 0 { "cbank" } else { "cuobjdump" }
        );
    }
    Ok(surplus.is_empty())
}

fn our_sizes(layout: &Layout) -> Vec<String> {
    let common = layout
        .compiler_banks
        .iter()
        .copied()
        .chain([(3, layout.used)]);
    let common = common.map(|(bank, size)| ("Common".to_owned(), bank, size));
    let kernels = layout.kernels.iter().flat_map(|kernel| {
        let (launch, literals) = (
            kernel.param_base + kernel.param_bytes,
            &kernel.compiler_constants,
        );
        [(0, launch), (2, literals.len() as u64)]
            .map(|(bank, size)| (format!("Function {}", kernel.name), bank, size))
    });
    (common.chain(kernels).filter(|&(_, _, size)| size > 0))
        .map(|(owner, bank, size)| format!("{} {owner} CONSTANT[{bank}]:{size}", layout.arch))
        .collect()
}

fn their_sizes(lines: Lines) -> Vec<String> {
    let (mut arch, mut owner, mut facts) = (String::new(), String::new(), Vec::new());
    for line in lines {
        if let Some(name) = line.strip_prefix("arch = ") {
            arch = name.into();
        } else if let Some(name) = line.trim().strip_suffix(':') {
            owner = name.into();
        } else if owner == "Common" || line.contains("CONSTANT[0]") {
            let banks = line.split(' ').filter(|word| word.starts_with("CONSTANT["));
            facts.extend(banks.map(|bank| format!("{arch} {owner} {bank}")));
        }
    }
    facts
}

fn our_params(layout: &Layout) -> Vec<String> {
    let mut facts = Vec::new();
    for kernel in layout
        .kernels
        .iter()
        .filter(|kernel| !kernel.params.is_empty())
    {
        let owner = format!("{} {}", layout.arch, kernel.name);
        facts.push(format!(
            "{owner} bank {:#x}",
            kernel.param_bytes << 16 | kernel.param_base
        ));
        facts.extend(kernel.params.iter().enumerate().map(|(index, param)| {
            format!(
                "{owner} Ordinal : {index:#x} Offset : {:#x} Size : {:#x}",
                param.offset, param.size
            )
        }));
    }
    facts
}

fn their_params(lines: Lines) -> Vec<String> {
    let (mut arch, mut kernel, mut is_bank) = (String::new(), None, false);
    let mut facts = Vec::new();
    for line in lines {
        if let Some(name) = line.strip_prefix("arch = ") {
            arch = name.into();
        } else if line.starts_with('.') {
            kernel = line.strip_prefix(".nv.info.").map(str::to_owned);
        } else if let Some(kernel) = &kernel {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["Attribute:", name] => is_bank = name == "EIATTR_PARAM_CBANK",
                ["Value:", _, bank] if is_bank => {
                    facts.push(format!("{arch} {kernel} bank {bank}"))
                }
                ["Value:", "Index", _, _, ref fields @ ..] => {
                    facts.push(format!("{arch} {kernel} {}", fields.join(" ")));
                }
                _ => {}
            }
        }
    }
    facts
}
