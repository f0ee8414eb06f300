//! `cbank nvcc`, beside the real nvcc.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use cbank_binary::{Binary, EntryKind, REWRITE_MARKER};
use cbank_testkit::{library_flag, path_with_toolkit, repository_path, run, tool};
use tempfile::TempDir;

/// A folder to build in, which holds the example as `my kernel.cu`.
struct Build(TempDir);

const SOURCE: &str = "my kernel.cu";

impl Build {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::copy(
            repository_path("examples/substitute.cu"),
            folder.path().join(SOURCE),
        )
        .unwrap();
        fs::create_dir(folder.path().join("temporary")).unwrap();
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn cbank(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cbank"));
        command
            .current_dir(&self.0)
            .env("PATH", path_with_toolkit());
        command.env("TMPDIR", self.path("temporary"));
        command
    }

    fn hooked(&self, flags: &[&str]) -> Command {
        let mut command = self.cbank();
        command.arg("nvcc").args(flags);
        command
    }

    fn plain(&self, flags: &[&str]) -> Output {
        Command::new(tool("nvcc"))
            .current_dir(&self.0)
            .args(flags)
            .output()
            .unwrap()
    }

    /// Each module in a built file, and whether cbank rewrote it.
    fn modules(&self, name: &str) -> Vec<(EntryKind, bool)> {
        let bytes = fs::read(self.path(name)).unwrap();
        let binary = Binary::parse(&bytes).unwrap();
        let entries = binary.units.iter().flat_map(|unit| &unit.entries);
        let is_marked = |bytes: &[u8]| {
            bytes
                .windows(REWRITE_MARKER.len())
                .any(|it| it == REWRITE_MARKER.as_bytes())
        };
        entries
            .map(|entry| (entry.kind(), is_marked(&entry.bytes().unwrap())))
            .collect()
    }

    /// A compiler that is the real one, except that `program` is this shell script.
    fn nvcc_with(&self, program: &str, script: &str) -> PathBuf {
        let bin = self.path("toolkit/bin");
        fs::create_dir_all(&bin).unwrap();
        for folder in ["include", "nvvm", "lib"] {
            std::os::unix::fs::symlink(
                cbank_testkit::toolkit().join(folder),
                bin.with_file_name(folder),
            )
            .unwrap();
        }
        for name in ["nvcc", "nvcc.profile"] {
            fs::copy(tool(name), bin.join(name)).unwrap();
        }
        fs::write(bin.join(program), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(bin.join(program), fs::Permissions::from_mode(0o755)).unwrap();
        bin.join("nvcc")
    }
}

fn stderr_of(command: &mut Command) -> String {
    String::from_utf8(run(command).stderr).unwrap()
}

fn case(name: &str) -> String {
    repository_path(&format!("tests/cases/{name}.cu"))
        .display()
        .to_string()
}

#[test]
fn the_sass_and_the_ptx_of_every_architecture_are_rewritten() {
    let build = Build::new();
    let flags = "-gencode arch=compute_80,code=[sm_80,sm_86] -gencode arch=compute_90,code=[sm_90,compute_90] -t 2";
    fs::write(build.path("flags"), flags).unwrap();
    let mut launcher = build.cbank();
    let said = stderr_of(launcher.arg(tool("nvcc")).args([
        "--options-file",
        "flags",
        "-c",
        SOURCE,
        "-o",
        "k.o",
    ]));
    assert_eq!(
        said,
        "cbank: my kernel.cu: moved 4 reads in 1 kernel (4 global)\n"
    );
    let modules = build.modules("k.o");
    assert_eq!(modules.len(), 4);
    assert!(
        modules.contains(&(EntryKind::Ptx, true))
            && modules.iter().all(|&(_, rewritten)| rewritten)
    );
    assert_eq!(fs::read_dir(build.path("temporary")).unwrap().count(), 0);
}

#[test]
fn a_folded_kernel_has_a_register_limit_only_in_its_embedded_ptx() {
    let build = Build::new();
    let plan = "format_version = 2\n[kernel.k]\nfolds = [{ param1 = 7 }]\n";
    fs::write(build.path("cbank.toml"), plan).unwrap();
    fs::write(
        build.path("k.cu"),
        "__global__ void k(int *x, int n) { *x /= n; }",
    )
    .unwrap();
    run(&mut build.hooked(&["-arch=sm_90", "-fatbin", "k.cu", "-o", "k.fatbin"]));
    let [ptx, machine_code] = ["-ptx", "-elf"].map(|part| {
        let mut cuobjdump = Command::new(tool("cuobjdump"));
        let listing = run(cuobjdump.current_dir(&build.0).args([part, "k.fatbin"]));
        String::from_utf8(listing.stdout).unwrap()
    });
    assert!(ptx.contains(".maxnreg 32"), "{ptx}");
    let (_, limit) = machine_code.split_once("EIATTR_MAXREG_COUNT").unwrap();
    assert!(
        machine_code.contains("__cbank_rewritten") && limit[..60].contains("0xff"),
        "{limit}"
    );
}

#[test]
fn embedded_ptx_keeps_its_limits_on_the_gpus_that_will_compile_it() {
    let build = Build::new();
    run(&mut build.hooked(&[
        "-arch=sm_75",
        "-fatbin",
        &case("cooperative-full-occupancy"),
        "-o",
        "k.fatbin",
    ]));
    let bytes = fs::read(build.path("k.fatbin")).unwrap();
    let binary = Binary::parse(&bytes).unwrap();
    let ptx = binary.units[0]
        .entries
        .iter()
        .find(|it| it.kind() == EntryKind::Ptx)
        .unwrap();
    fs::write(build.path("k.ptx"), &*ptx.text().unwrap()).unwrap();
    let flags = ["-arch=sm_75", "-ptx", "-o", "nvcc.ptx"];
    run(Command::new(tool("nvcc"))
        .current_dir(&build.0)
        .args(flags)
        .arg(case("cooperative-full-occupancy")));
    for arch in [75, 80, 86, 90, 100, 120] {
        let [step, nvccs] = ["k.ptx", "nvcc.ptx"].map(|file| {
            let mut ptxas = Command::new(tool("ptxas"));
            run(ptxas.current_dir(&build.0).args([
                &format!("-arch=sm_{arch}"),
                file,
                "-o",
                "k.cubin",
            ]));
            let cubin = fs::read(build.path("k.cubin")).unwrap();
            let registers = cbank_binary::Cubin::parse(&cubin).unwrap().functions()[0].registers;
            cbank_model::register_ceiling(arch, registers)
        });
        assert_eq!(step, nvccs, "sm_{arch}");
    }
    // No one register limit suits all of those, which must not cost the machine code its moves.
    let listing = run(Command::new(tool("cuobjdump"))
        .current_dir(&build.0)
        .env("PATH", path_with_toolkit())
        .args(["-sass", "k.fatbin"]));
    let listing = String::from_utf8(listing.stdout).unwrap();
    assert!(listing.contains(" LD.E"), "{listing}");
}

#[test]
fn pipes_timings_and_verbose_output_work_as_with_nvcc() {
    let build = Build::new();
    let script = "\"$0\" nvcc -optf <(echo -ptx -arch=sm_90) --time times.csv -v \"$1\" -o - | cat";
    let mut shell = Command::new("bash");
    shell.current_dir(&build.0).env("PATH", path_with_toolkit());
    let output = run(shell.args(["-c", script, env!("CARGO_BIN_EXE_cbank"), SOURCE]));
    assert!(
        String::from_utf8(output.stdout)
            .unwrap()
            .contains(REWRITE_MARKER)
    );
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .contains("#$ LIBRARIES=")
    );
    assert_eq!(
        fs::read_to_string(build.path("times.csv"))
            .unwrap()
            .matches("cicc")
            .count(),
        1
    );
}

#[test]
fn a_file_with_nothing_to_move_is_built_identically_and_silently() {
    let build = Build::new();
    let filter = repository_path("benchmarks/workloads/filter.cu");
    let flags = ["-arch=sm_90", "-fatbin", filter.to_str().unwrap(), "-o"];
    assert_eq!(stderr_of(build.hooked(&flags).arg("hooked")), "");
    assert!(
        build
            .plain(&[&flags[..], &["plain"]].concat())
            .status
            .success()
    );
    assert_eq!(
        fs::read(build.path("hooked")).unwrap(),
        fs::read(build.path("plain")).unwrap()
    );
}

#[test]
fn nvccs_output_status_and_dependency_files_are_kept() {
    let build = Build::new();
    fs::write(
        build.path("broken.cu"),
        "__global__ void k() { undeclared(); }",
    )
    .unwrap();
    for flags in [
        &["--version"][..],
        &["--no-such-flag"],
        &["-c", "broken.cu"],
        &["-M", SOURCE],
        &["-c", "gone.cu"],
    ] {
        assert_eq!(
            build.hooked(flags).output().unwrap(),
            build.plain(flags),
            "{flags:?}"
        );
    }
    let flags = ["-c", SOURCE, "-o", "k.o", "-MD", "-MF", "k.d"];
    build.plain(&flags);
    let expected = fs::read(build.path("k.d")).unwrap();
    fs::remove_file(build.path("k.d")).unwrap();
    run(&mut build.hooked(&flags));
    assert_eq!(fs::read(build.path("k.d")).unwrap(), expected);
}

#[test]
fn settings_come_from_the_environment_or_before_nvccs_flags() {
    let build = Build::new();
    let flags = ["-arch=sm_90", "-ptx", SOURCE];
    let said = |variable, value| stderr_of(build.hooked(&flags).env(variable, value));
    assert!(said("CBANK_PLACE", "shared").contains("5 shared"));
    assert!(said("CBANK_LOG", "debug").contains("one address serves the whole warp"));
    assert!(said("NVCC_APPEND_FLAGS", "-lineinfo -DA=1").contains("4 global"));
    assert_eq!(said("CBANK_BLOCK", "1") + &said("CBANK_LOG", "off"), "");
    assert!(stderr_of(build.hooked(&["--place", "banked"]).args(flags)).contains("5 banked"));
    assert!(
        stderr_of(build.cbank().args(["--place=banked", "nvcc"]).args(flags)).contains("5 banked")
    );
    let refused = build
        .hooked(&flags)
        .env("CBANK_PLACE", "quick")
        .output()
        .unwrap();
    assert_eq!(refused.status.code(), Some(2));
}

#[test]
fn it_says_where_the_rewrite_cannot_take_effect() {
    let build = Build::new();
    let said = stderr_of(&mut build.hooked(&["-arch=sm_90", "-dlto", "-dc", SOURCE]));
    assert!(
        said.contains("warning") && said.contains("-dlto") && !said.contains("moved"),
        "{said}"
    );
    let ptx = repository_path("examples/substitute.ptx");
    assert!(
        stderr_of(build.hooked(&["-arch=sm_90", "-cubin"]).arg(ptx)).contains("cbank optimize")
    );
}

#[test]
fn a_rewrite_that_ptxas_rejects_leaves_the_original() {
    let build = Build::new();
    let script = format!(
        "for word; do case $word in *.ptx) grep -q {REWRITE_MARKER} \"$word\" &&
            echo 'ptxas in.ptx, line 30; error   : No thanks' >&2 && exit 1;; esac; done
        exec '{}' \"$@\"",
        tool("ptxas").display(),
    );
    let nvcc = build.nvcc_with("ptxas", &script);
    let said =
        stderr_of(
            build
                .cbank()
                .arg(nvcc)
                .args(["-arch=sm_90", "-cubin", SOURCE, "-o", "k.cubin"]),
        );
    assert!(
        said.contains("warning")
            && said.contains("building the original")
            && said.contains("No thanks"),
        "{said}"
    );
    assert_eq!(build.modules("k.cubin"), [(EntryKind::Cubin, false)]);
}

#[test]
fn too_much_constant_data_builds_in_one_unit_and_in_two() {
    let (build, source, libraries) = (Build::new(), case("bank-overflow"), library_flag());
    assert!(
        !build
            .plain(&["-arch=sm_90", "-cubin", &source])
            .status
            .success()
    );
    assert!(
        stderr_of(&mut build.hooked(&["-arch=sm_90", &libraries, &source]))
            .contains("spilled rates")
    );

    let links = |spill| {
        for (unit, object) in [("-DUNIT=1", "1.o"), ("-DUNIT=2", "2.o")] {
            run(build
                .hooked(&["-arch=sm_90", "-dc", unit, &source, "-o", object])
                .env("CBANK_SPILL", spill));
        }
        build
            .hooked(&["-arch=sm_90", &libraries, "1.o", "2.o"])
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(!links("") && links("links, absent"));
}

#[test]
fn a_unit_that_cannot_follow_a_spill_fails_the_build() {
    let build = Build::new();
    let source = "__constant__ int t[4];
        __global__ void k(size_t *out) { asm(\"mov.u64 %0, t;\" : \"=l\"(*out)); out[1] = t[*out]; }";
    fs::write(build.path("pinned.cu"), source).unwrap();
    let output = build
        .hooked(&["-dc", "pinned.cu"])
        .env("CBANK_SPILL", "t")
        .output()
        .unwrap();
    assert!(!output.status.success() && !build.path("pinned.o").exists());
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .contains("cannot spill `t`")
    );
}

/// A unit misses a spill if it is stale, comes from a cache or from plain nvcc, or cannot be rewritten.
#[test]
fn units_that_disagree_on_a_spill_do_not_link() {
    let build = Build::new();
    let compile = |unit: &str, spill: &str| {
        let object = format!("{unit}{spill}.o");
        let mut nvcc = build.hooked(&["-arch=sm_90", "-dc", unit, "-o", &object]);
        run(nvcc.env("CBANK_SPILL", spill));
        object
    };
    fs::write(build.path("defines.cu"), "__constant__ int t[64];").unwrap();
    let reader = "extern __constant__ int t[]; __global__ void k(int *out) { *out = t[*out]; }";
    fs::write(build.path("reads.cu"), reader).unwrap();
    for [first, second] in [["defines.cu", "reads.cu"], ["reads.cu", "defines.cu"]] {
        let (spilled, missed) = (compile(first, "t"), compile(second, ""));
        let link = build.plain(&["-arch=sm_90", "-dlink", &spilled, &missed]);
        let errors = String::from_utf8(link.stderr).unwrap();
        assert!(
            !link.status.success() && errors.contains("Memory space doesn't match for 't'"),
            "{errors}"
        );
    }
}
