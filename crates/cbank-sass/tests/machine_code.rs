//! The decoder against nvdisasm, and the analysis against programs whose answers are known.

mod listing;

use std::path::{Path, PathBuf};
use std::process::Command;

use cbank_binary::Cubin;
use cbank_sass::{Table, analyse};
use cbank_testkit::{compile_to_ptx, repository_path, run, tool};

/// Every architecture that the pinned ptxas has.
const ARCHITECTURES: [u32; 12] = [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121];

fn cubins(folder: &Path, program: &str, flags: &[&str]) -> Vec<PathBuf> {
    let source = repository_path(&format!("crates/cbank-sass/tests/programs/{program}.cu"));
    let ptx = folder.join("program.ptx");
    std::fs::write(&ptx, compile_to_ptx(&source, &["-arch=compute_75"])).unwrap();
    let assemble = |arch: u32| {
        let cubin = folder.join(format!("{arch}.cubin"));
        run(Command::new(tool("ptxas"))
            .arg(format!("-arch=sm_{arch}"))
            .args(flags)
            .arg(&ptx)
            .arg("-o")
            .arg(&cubin));
        cubin
    };
    ARCHITECTURES.map(assemble).to_vec()
}

#[test]
fn every_instruction_is_decoded_as_nvdisasm_prints_it() {
    let folder = tempfile::tempdir().unwrap();
    for cubin in cubins(folder.path(), "instructions", &[]) {
        let mut comparison = listing::Comparison::default();
        comparison.add(&tool("nvdisasm"), &cubin);
        assert!(comparison.instructions > 500);
        assert_eq!(
            (comparison.unknown, comparison.differences),
            Default::default(),
            "{cubin:?}"
        );
    }
}

#[test]
fn each_index_has_its_number_of_addresses_and_its_table() {
    let (folder, mut wrong) = (tempfile::tempdir().unwrap(), Vec::new());
    for flags in [&[][..], &["--compile-only"]] {
        for path in cubins(folder.path(), "indices", flags) {
            let bytes = std::fs::read(&path).unwrap();
            let cubin = Cubin::parse(&bytes).unwrap();
            let layout = cubin.layout().unwrap();
            assert_eq!(layout.kernels.len(), 24);
            for kernel in &layout.kernels {
                let mut most = 1;
                let is_this = |it: &cbank_binary::Function| it.name == kernel.name;
                analyse(&cubin, &layout, None, is_this, |analysis| {
                    for read in analysis
                        .reads
                        .iter()
                        .filter(|it| it.culprit.is_some_and(|it| it.cause.is_traced()))
                    {
                        most = most.max(read.addresses);
                        if read.table != Table::Symbol("table") {
                            wrong.push(format!(
                                "{} {flags:?} {}: {:?}",
                                layout.arch, kernel.name, read.table
                            ));
                        }
                    }
                })
                .unwrap();
                if !kernel.name.ends_with(&format!("_{most}")) {
                    wrong.push(format!("{} {flags:?} {}: {most}", layout.arch, kernel.name));
                }
            }
        }
    }
    wrong.dedup();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn damaged_code_gives_no_panic() {
    let folder = tempfile::tempdir().unwrap();
    let (mut random, mut reads) = (1u64, 0);
    for path in cubins(folder.path(), "instructions", &[]) {
        let original = std::fs::read(path).unwrap();
        let cubin = Cubin::parse(&original).unwrap();
        let layout = cubin.layout().unwrap();
        let code = cubin.code().unwrap();
        let places = Vec::from_iter(code.iter().flat_map(|it| {
            let start = it.bytes.as_ptr().addr() - original.as_ptr().addr();
            start..start + it.bytes.len()
        }));
        for round in 0..30 {
            let mut bytes = original.clone();
            for _ in 0..100 * round {
                random = random
                    .wrapping_mul(6_364_136_223_846_793_005)
                    .wrapping_add(1);
                bytes[places[(random >> 40) as usize % places.len()]] = (random >> 32) as u8;
            }
            let block = (round % 2 == 0).then_some([7, 3, 2]);
            analyse(
                &Cubin::parse(&bytes).unwrap(),
                &layout,
                block,
                |_| true,
                |it| reads += it.reads.len(),
            )
            .unwrap();
        }
    }
    assert!(reads > 300);
}
