//! Kernels that the real NVRTC and nvJitLink make, on a machine with no toolkit.

use cbank_binary::Cubin;
use cbank_testkit::{repository_path, run_time_compilers};

use crate::scene::{Ran, Scene, is_rewritten};
use crate::workshop::assert_has;

fn without_a_toolkit(scene: &Scene, command: &str) -> Ran {
    scene.0.write("compile.py", include_str!("compile.py"));
    let command = command.replace(
        "COMPILE",
        &format!("python3 compile.py {}", run_time_compilers().display()),
    );
    let mut cbank = scene.cbank(&format!("run -- {command}"));
    cbank
        .env_remove("CBANK_PTXAS")
        .env_remove("CUDA_HOME")
        .env_remove("CUDA_PATH");
    scene.observe(cbank.env("PATH", std::env::var_os("PATH").unwrap()))
}

#[test]
fn each_compiler_hands_out_its_own_code_and_the_driver_gets_the_rewrite() {
    let scene = Scene::new();
    for way in [
        "nvrtc",
        "nvrtc --maxrregcount=24 --fmad=false -lineinfo",
        "lto",
        "ptx",
    ] {
        let ran = without_a_toolkit(&scene, &format!("COMPILE {way}"));
        assert_eq!(ran.are_rewritten(), [true], "{way}: {}", ran.errors);
        assert_has(
            &ran.errors,
            &["substitute: moved 4 reads", "rewrote 1 of 1 module\n"],
        );
        let made = scene.read("made.cubin");
        assert!(!is_rewritten(&made));
        let [made, loaded] =
            [&made, &ran.images[0]].map(|it| Cubin::parse(it).unwrap().production());
        assert_eq!(
            (made.version, made.is_linked),
            (loaded.version, loaded.is_linked)
        );
    }
}

#[test]
fn a_cubin_from_a_frameworks_cache_is_reached_in_a_later_run() {
    let scene = Scene::new();
    without_a_toolkit(&scene, "COMPILE nvrtc");
    let ran = without_a_toolkit(&scene, "./client data made.cubin");
    assert_eq!(ran.are_rewritten(), [true], "{}", ran.errors);
}

#[test]
fn cupy_and_pytorch_get_caches_that_hold_no_cubin_of_an_earlier_plain_run() {
    let scene = Scene::new();
    let mut cbank = scene.cbank("run -- printenv CUPY_CACHE_DIR PYTORCH_KERNEL_CACHE_PATH");
    let ran = scene.observe(cbank.env("CUPY_CACHE_DIR", "mine"));
    let folders = ["cache/cupy", "cache/torch"].map(|it| format!("{}\n", scene.path(it).display()));
    assert_eq!(ran.output, folders.concat());
}

#[test]
fn a_link_of_several_units_is_left() {
    let ran = without_a_toolkit(&Scene::new(), "COMPILE two-units");
    assert_eq!(ran.are_rewritten(), [false]);
    assert_has(&ran.errors, &["several units at run time"]);
}

/// Validation reads each frame from the log, which the libraries format in their own way.
#[test]
fn a_stack_copy_is_removed_as_it_is_with_ptxas() {
    let scene = Scene::new();
    let source = std::fs::read(repository_path("tests/cases/param-on-stack.cu")).unwrap();
    scene.0.write("kernel.cu", source);
    for way in ["nvrtc", "lto", "ptx"] {
        let ran = without_a_toolkit(&scene, &format!("COMPILE {way}"));
        assert_has(
            &ran.errors,
            &["copied", "removed 1 stack copy", "rewrote 1 of 1 module\n"],
        );
    }
}
