//! `cbank tune -- COMMAND`. `mock_timing.c` takes the kernel's time from the PTX that the driver was given.

use crate::scene::Scene;
use crate::workshop::assert_has;

const PROGRAM: &str = r#"#!/bin/sh
./client data $1 && mv loaded/* substitute.ptx
[ -z "$CUDA_INJECTION64_PATH" ] || timing/app $(sed -n 's/.*entry \(.*\)(/\1/p' kernel.ptx)"#;

fn tune(module: &str) -> (Scene, Option<i32>, String) {
    let scene = Scene::new();
    scene
        .0
        .write("mock_calls.h", include_str!("../mock_calls.h"));
    scene.0.write("mock.c", include_str!("../mock_timing.c"));
    scene.build("mkdir", "timing");
    scene.build(
        "gcc",
        "-shared -fPIC mock.c -o timing/libcuda.so.1 -Wl,-soname=libcuda.so.1 -ldl",
    );
    scene.build(
        "gcc",
        "timing/libcuda.so.1 -o timing/app -Wl,-rpath=$ORIGIN",
    );
    scene.program("app", PROGRAM);
    let mut cbank = scene.cbank(&format!("tune --runs 1 -- ./app {module}"));
    let finished = cbank
        .env("CBANK_CUPTI", "timing/libcuda.so.1")
        .output()
        .unwrap();
    let text = String::from_utf8([finished.stderr, finished.stdout].concat()).unwrap();
    (scene, finished.status.code(), text)
}

#[test]
fn the_fastest_candidate_is_found_with_no_build_and_cbank_run_follows_it() {
    let (scene, code, text) = tune("kernel.ptx");
    assert_eq!(code, Some(0), "{text}");
    assert_has(&text, &["9.00x", "start the program with `cbank run`"]);
    let plan = String::from_utf8(scene.read("cbank.toml")).unwrap();
    assert_has(
        &plan,
        &[r#"sources = ["app"]"#, r#"substitution = "shared""#],
    );
    let ran = scene.observe(scene.cbank("run sh -c").arg("./client data kernel.ptx"));
    assert_has(&ran.errors, &["(4 global)"]);
    scene.program("app", "#!/bin/sh\n./client data kernel.ptx");
    let ran = scene.observe(&mut scene.cbank("run ./app"));
    assert_has(&ran.errors, &["(4 shared)", "cbank.toml says"]);
}

#[test]
fn a_program_that_is_out_of_reach_is_told_why() {
    let (scene, code, text) = tune("kernel.sm_90.cubin");
    assert_has(
        &text,
        &[
            "machine code with no PTX",
            "error: the command loaded no module that cbank can rewrite",
        ],
    );
    assert!(code == Some(2) && !scene.path("cbank.toml").exists());
}
