//! A cubin's functions and instructions, against what ptxas says of them.

use std::fs;
use std::process::Command;

use cbank_binary::Cubin;
use cbank_testkit::{compile_to_ptx, repository_path, run, tool};

const ARCHITECTURES: [u32; 3] = [75, 90, 120];

fn sample_ptx(flags: &[&str]) -> String {
    let source = repository_path("crates/cbank-binary/tests/programs/resources.cu");
    compile_to_ptx(&source, &[&["-arch=sm_75"], flags].concat())
}

/// The cubin, and the log of `ptxas -v`.
fn assemble(ptx: &str, arch: u32, flags: &[&str]) -> (Vec<u8>, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.ptx"), ptx).unwrap();
    let output = run(Command::new(tool("ptxas"))
        .current_dir(&folder)
        .args([
            "-v",
            "in.ptx",
            "-o",
            "out.cubin",
            &format!("-arch=sm_{arch}"),
        ])
        .args(flags));
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    (fs::read(folder.path().join("out.cubin")).unwrap(), log)
}

/// The number before `unit` in the part of the log that is about `function`.
fn logged(log: &str, function: &str, unit: &str) -> u32 {
    let mut parts = log.split("Function properties for ");
    let part = parts.find(|part| part.starts_with(function)).unwrap();
    part.split_once(unit).map_or(0, |(before, _)| {
        before.split_whitespace().last().unwrap().parse().unwrap()
    })
}

#[test]
fn resources_are_those_that_ptxas_reports() {
    for (nvcc_flags, flags) in [(&[][..], &[][..]), (&["-rdc=true"], &["-c"])] {
        let ptx = sample_ptx(nvcc_flags);
        for arch in ARCHITECTURES {
            let (bytes, log) = assemble(&ptx, arch, flags);
            let cubin = Cubin::parse(&bytes).unwrap();
            assert_eq!(cubin.arch(), arch);
            assert_eq!(cubin.is_relocatable(), flags == ["-c"]);
            assert_eq!(cubin.functions().len(), 2 + flags.len());
            for function in cubin.functions() {
                let logged = |unit| logged(&log, &function.name, unit);
                assert_eq!(function.is_kernel, function.name != "gather");
                assert_eq!(function.stack_bytes, logged(" bytes stack frame"));
                assert_eq!(function.shared_bytes, logged(" bytes smem"));
                if function.is_kernel {
                    assert_eq!(function.registers, logged(" registers"));
                } else {
                    // ptxas prints no count for a device function.
                    assert!(function.registers > 4, "{function:?}");
                }
            }
        }
    }
}

#[test]
fn instructions_name_the_ptx_line_that_they_came_from() {
    let landmarks = [
        (0xb1d, "bar.sync"),
        (0x387, "st.local"),
        (0x986, "st.global"),
    ];
    for (nvcc_flags, flags) in [
        (&[][..], &["-lineinfo"][..]),
        (&["-lineinfo"], &["-lineinfo"]),
        (&["-lineinfo", "-rdc=true"], &["-lineinfo", "-c"]),
    ] {
        let ptx = sample_ptx(nvcc_flags).replace("\tbar.sync", "/* two\nlines */\n\n\tbar.sync");
        let lines: Vec<_> = ptx.lines().collect();
        for arch in ARCHITECTURES {
            let (bytes, _) = assemble(&ptx, arch, flags);
            let instructions = Cubin::parse(&bytes).unwrap().instructions().unwrap();
            for (opcode, expected) in landmarks {
                // Bits 9 to 11 give the form of the operands, which differs between architectures.
                let found: Vec<_> = (instructions.iter())
                    .filter(|instruction| instruction.opcode & 0x1ff == opcode & 0x1ff)
                    .map(|instruction| lines[instruction.ptx_line.unwrap() as usize - 1])
                    .collect();
                assert!(found.len() >= 2, "sm_{arch} {flags:?}: {expected}");
                assert!(
                    found.iter().all(|line| line.contains(expected)),
                    "{found:?}"
                );
            }
        }
    }
}

#[test]
fn without_line_information_no_instruction_has_a_line() {
    let (bytes, _) = assemble(&sample_ptx(&[]), 90, &[]);
    let instructions = Cubin::parse(&bytes).unwrap().instructions().unwrap();
    assert!(
        instructions
            .iter()
            .any(|instruction| instruction.opcode == 0xb82)
    );
    assert!(
        instructions
            .iter()
            .all(|instruction| instruction.ptx_line.is_none())
    );
}
