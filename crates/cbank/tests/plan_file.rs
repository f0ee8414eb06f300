//! `cbank.toml`, as people edit it and as `nvcc`, `optimize` and `check` follow it.

use std::fs;

use cbank_testkit::repository_path;
use workshop::{Workshop, assert_has};

#[allow(dead_code)]
mod workshop;

/// A plan in the first format, which every later cbank has to read.
const PLAN: &str = include_str!("../../../examples/substitute.toml");

fn project(plan: impl AsRef<[u8]>) -> Workshop {
    let workshop = Workshop::new();
    for name in ["substitute.cu", "substitute.ptx"] {
        workshop.write(
            name,
            fs::read(repository_path(&format!("examples/{name}"))).unwrap(),
        );
    }
    workshop.write("cbank.toml", plan);
    workshop
}

/// The exit status, and standard error followed by standard output.
fn cbank(workshop: &Workshop, folder: &str, arguments: &str) -> (i32, String) {
    let mut command = workshop.command(env!("CARGO_BIN_EXE_cbank"), arguments);
    let output = command
        .current_dir(workshop.0.path().join(folder))
        .output()
        .unwrap();
    let text = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

fn optimize(plan: impl AsRef<[u8]>) -> (i32, String) {
    cbank(&project(plan), ".", "optimize substitute.ptx --no-ptxas")
}

#[test]
fn it_is_found_above_the_current_folder_or_the_source_and_a_flag_overrides_it() {
    let (workshop, elsewhere) = (project(PLAN), Workshop::new());
    workshop.write("build/.keep", "");
    let (_, built) = cbank(&workshop, "build", "nvcc -arch=sm_90 -c ../substitute.cu");
    assert_has(&built, &["(4 banked)", "cbank.toml says"]);
    assert!(!built.contains("warning"), "{built}");

    let left_to_the_model = project(PLAN.replace("constant", "safe").replace("banked", "safe"));
    assert_has(
        &cbank(&left_to_the_model, ".", "nvcc -c substitute.cu").1,
        &["cbank.toml says"],
    );

    let source = workshop.0.path().join("substitute.ptx");
    for (flags, placement) in [
        ("", "4 banked"),
        (" --place=fast", "4 banked"),
        (" --place=shared", "4 shared"),
        (" --plan=none", "4 global"),
    ] {
        let (_, plan) = cbank(
            &elsewhere,
            ".",
            &format!("optimize {}{flags}", source.display()),
        );
        assert_has(&plan, &["substitution", placement]);
    }
    let (code, text) = cbank(&workshop, ".", "nvcc --plan missing.toml -c substitute.cu");
    assert!(code != 0 && text.contains("missing.toml"), "{text}");
}

#[test]
fn it_reads_the_same_as_people_save_it() {
    let clean = optimize(PLAN);
    assert_has(&clean.1, &["4 banked", "the plan file says so"]);
    for saved in [
        format!("\u{feff}{}", PLAN.replace('\n', "\r\n")),
        format!("# caf\u{e9}\n\n{}", PLAN.trim_end()),
        PLAN.replace("\"banked\"", "' Banked'")
            .replace("\"256\"", "256"),
        PLAN.replace("\"banked\"", "{ per_lane = \"banked\" }"),
    ] {
        assert_eq!(optimize(&saved), clean, "{saved}");
    }
}

#[test]
fn a_mistake_is_an_error_with_its_line() {
    for (right, wrong, cause) in [
        ("sources", "sauce", "unknown field `sauce`"),
        ("dynamic_shared", "dynamic", "unknown field `dynamic`"),
        ("\"banked\"", "\"bank\"", "`bank`: expected safe, fast"),
        (
            "\"banked\"",
            "{ lanes = \"banked\" }",
            "unknown field `lanes`",
        ),
        ("\"banked\"", "3", "a place such as"),
        ("\"banked\"", "banked", ""),
        ("\"256\"", "\"2048\"", "from 1 to 1024 threads"),
        (
            "version = 1",
            "version = 3",
            "reads format_version 1 to 2, not 3",
        ),
    ] {
        let line = 1 + PLAN
            .lines()
            .position(|it| !it.starts_with('#') && it.contains(right))
            .unwrap();
        let (code, text) = optimize(PLAN.replace(right, wrong));
        assert_eq!(code, 2, "{text}");
        assert_has(&text, &[&format!("cbank.toml:{line}: "), cause]);
    }
    assert_has(&optimize("").1, &["format_version"]);
    assert_has(&optimize(b"\xff\xfef\0").1, &["cbank.toml", "UTF-8"]);
}

/// The example's kernel takes a pointer and an int, and reads its block's size.
fn with_folds(folds: &str) -> (i32, String) {
    optimize(format!(
        "format_version = 2\n[kernel.substitute]\n{folds}\n"
    ))
}

#[test]
fn a_fold_can_be_written_in_any_of_tomls_ways() {
    for folds in [
        "folds = [{ param1 = 3, blockDim.x = 256 }]",
        "folds = [{ 'blockDim.x' = 0x100, 'param1+0' = '3' }]",
        "[[kernel.substitute.folds]]\nparam1 = 3\nblockDim = { x = 256 }",
    ] {
        let (code, text) = with_folds(folds);
        assert!(code == 0 && !text.contains("not folded"), "{text}");
        assert_has(&text, &["param1 = 3, blockDim.x = 256"]);
    }
}

#[test]
fn a_mistake_in_a_fold_is_an_error_with_its_line() {
    for (fold, cause) in [
        ("param1 = 'three'", "`three`: expected a number"),
        ("param1 = [3]", "`[3]` is not a number"),
        ("settings.width = 3", "goes by its offset"),
        ("blockDim.w = 3", "`blockDim.w`: expected a name such as"),
        ("'param1+x' = 3", "`param1+x`: expected a name such as"),
        ("param1 = 3, 'param1+0' = 4", "is given twice"),
    ] {
        let (code, text) = with_folds(&format!("folds = [\n{{ {fold} }}]"));
        assert_eq!(code, 2, "{text}");
        assert_has(&text, &["cbank.toml:4: ", cause]);
    }
    assert_has(&with_folds("folds = [3]").1, &["a set of values such as"]);
}

#[test]
fn a_value_that_does_not_fit_the_kernel_is_a_warning_and_the_rest_is_folded() {
    let (code, text) =
        with_folds("folds = [{ param0 = 64, param1 = 0.5, param2 = 1, blockDim.x = 32 }]");
    assert_eq!(code, 0, "{text}");
    assert_has(
        &text,
        &[
            "warning",
            "it is a pointer",
            "does not fit",
            "no such value",
        ],
    );
    assert_has(&text, &["folded blockDim.x = 32 into"]);
}

#[test]
fn a_templates_instance_answers_to_its_short_name_and_to_what_the_release_wrote() {
    let ptx = fs::read_to_string(repository_path("examples/substitute.ptx")).unwrap();
    for key in [
        "k<8>",
        "k<(unsigned long)8>",
        "void k<(unsigned long)8>(unsigned int*, int)",
    ] {
        let workshop = project(format!(
            "format_version = 1\nkernel.'{key}'.tables.substitution = 'shared'"
        ));
        workshop.write("k.ptx", ptx.replace("_Z10substitutePji", "_Z1kILm8EEvPji"));
        let (_, text) = cbank(&workshop, ".", "optimize k.ptx --no-ptxas");
        assert_has(&text, &["k<8>", "4 shared"]);
    }
}

#[test]
fn an_entry_that_no_longer_matches_is_a_warning_where_its_source_is_read() {
    for (old, new, warning) in [
        (
            "kernel.substitute",
            "kernel.gone",
            "`gone` matches no kernel",
        ),
        (
            "tables.substitution",
            "tables.gone",
            "reads no table `gone`",
        ),
    ] {
        let workshop = project(PLAN.replace(old, new));
        for verb in [
            "optimize substitute.ptx",
            "check substitute.ptx",
            "nvcc -c substitute.cu",
        ] {
            assert_has(
                &cbank(&workshop, ".", verb).1,
                &["warning", "cbank.toml:", warning],
            );
        }
        workshop.write("other/substitute.cu", "__global__ void k() {}");
        assert_eq!(
            cbank(&workshop, "other", "nvcc -c substitute.cu"),
            (0, String::new())
        );
    }
}

#[test]
fn check_says_what_the_plan_does_and_accepts_a_read_that_it_keeps() {
    let (code, text) = cbank(&project(PLAN), ".", "check substitute.ptx");
    assert_eq!(code, 1);
    assert_has(
        &text,
        &["warning[divergent-read]", "serves it from shared memory"],
    );
    let kept = project(PLAN.replace("\"banked\"", "\"constant\""));
    let (code, text) = cbank(&kept, ".", "check substitute.ptx");
    assert_eq!(code, 0);
    assert_has(&text, &["note[divergent-read]", "the plan file says so"]);
}

#[test]
fn an_entry_holds_only_in_its_sources() {
    let workshop = project(PLAN);
    let folder = workshop.0.path();
    fs::copy(folder.join("substitute.cu"), folder.join("namesake.cu")).unwrap();
    let (_, text) = cbank(&workshop, ".", "nvcc -c namesake.cu");
    assert!(
        text.contains("(4 global)") && !text.contains("cbank.toml"),
        "{text}"
    );
    fs::remove_file(folder.join("substitute.cu")).unwrap();
    let (_, text) = cbank(&workshop, ".", "nvcc -c namesake.cu");
    assert_has(
        &text,
        &["cbank.toml:4: there is no file substitute.cu", "(4 global)"],
    );
}

/// Whether the plan decides the example's reads in this input. `optimize` and `check` have to agree.
#[track_caller]
fn follows_the_plan(workshop: &Workshop, input: &str) -> bool {
    let (_, checked) = cbank(workshop, ".", &format!("check {input}"));
    assert_has(&checked, &["[divergent-read]"]);
    let follows = checked.contains("serves it from shared memory");
    if input.contains(".ptx") || input.ends_with(".cu") {
        let (_, plan) = cbank(workshop, ".", &format!("optimize {input}"));
        assert_has(&plan, &[if follows { "4 banked" } else { "4 global" }]);
    }
    follows
}

#[test]
fn an_entry_never_reaches_a_namesake_in_another_program() {
    let workshop = project(PLAN);
    let source = fs::read(workshop.0.path().join("substitute.cu")).unwrap();
    for name in ["other/substitute.cu", "substitute.v2.cu", "substitute.cpp"] {
        workshop.write(name, &source);
    }
    workshop.write("build/.keep", "");
    for build in [
        "-ptx other/substitute.cu -o other/substitute.ptx",
        "-c other/substitute.cu -o other/substitute.o",
        "-ptx other/substitute.cu -o build/substitute.ptx",
        "-ptx substitute.v2.cu",
        "-c -lineinfo other/substitute.cu",
        "-lineinfo other/substitute.cu -shared -Xcompiler=-fPIC -o app",
    ] {
        workshop.nvcc(build);
    }
    for input in [
        "other/substitute.cu",
        "other/substitute.ptx",
        "other/substitute.ptx --plan cbank.toml",
        "other/substitute.o",
        "build/substitute.ptx",
        "substitute.v2.ptx",
        "substitute.o",
        "app",
    ] {
        assert!(!follows_the_plan(&workshop, input), "{input}");
    }
    let (_, built) = cbank(&workshop, ".", "nvcc -x cu -ptx substitute.cpp");
    assert_has(&built, &["(4 global)"]);
}

#[test]
fn an_entry_follows_its_source_through_edits_and_into_what_is_built_from_it() {
    let workshop = project(PLAN.replace("\"substitute.cu", "\"caf\u{e9}/substitute.cu"));
    let source = fs::read_to_string(workshop.0.path().join("substitute.cu")).unwrap();
    fs::remove_file(workshop.0.path().join("substitute.cu")).unwrap();
    workshop.write(
        "caf\u{e9}/substitute.cu",
        source + "__global__ void added() {}\n",
    );
    workshop.write("build/.keep", "");
    for build in [
        "-c -o caf\u{e9}/substitute.o",
        "-c -lineinfo -o build/substitute.cu.o",
        "-ptx -lineinfo -o build/substitute.compute_90.ptx",
        "-ptx -o build/substitute.ptx",
        "-shared -Xcompiler=-fPIC -o build/app",
    ] {
        workshop.nvcc(&format!("caf\u{e9}/substitute.cu {build}"));
    }
    for input in [
        "build/../caf\u{e9}/substitute.cu",
        "caf\u{e9}/substitute.o",
        "build/substitute.cu.o",
        "build/substitute.compute_90.ptx",
        "build/substitute.ptx --plan cbank.toml",
        "build/app",
    ] {
        assert!(follows_the_plan(&workshop, input), "{input}");
    }
}
