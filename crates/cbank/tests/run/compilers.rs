//! Kernels that the real NVRTC and nvJitLink make, on a machine with no toolkit.

use cbank_binary::Cubin;
use cbank_testkit::{repository_path, run_time_compilers, toolkit};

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

/// A kernel and a function that it calls in another unit, each with a table of its own.
fn with_two_units() -> Scene {
    let scene = Scene::new();
    scene.0.write(
        "kernel.cu",
        "__constant__ int first[256]; __device__ int looked_up(int);
         __global__ void both(int *all) { all[threadIdx.x] = looked_up(first[all[threadIdx.x] & 255]); }",
    );
    scene.0.write(
        "other.cu",
        "__constant__ int second[256];
         __device__ int looked_up(int at) { return second[(at + threadIdx.x) & 255]; }",
    );
    scene
}

#[test]
fn each_form_of_unit_in_a_link_is_rewritten() {
    let scene = with_two_units();
    scene.build("nvcc", "-arch=sm_90 -rdc=true -fatbin other.cu");
    for way in [
        "ptx+ptx",
        "ptx+ptx -maxrregcount=32",
        "cubin+cubin",
        "cubin+other.fatbin",
        "ir+ptx -lto",
    ] {
        let ran = without_a_toolkit(&scene, &format!("COMPILE {way}"));
        assert_eq!(ran.are_rewritten(), [true], "{way}: {}", ran.errors);
        assert_has(
            &ran.errors,
            &["both, looked_up: moved 1 read", "; moved 1 read"],
        );
        assert!(!is_rewritten(&scene.read("made.cubin")));
    }
}

/// The stand-in driver hands out what nvJitLink has made of the same inputs.
#[test]
fn a_link_of_the_drivers_is_rewritten_only_if_nvjitlink_repeats_it() {
    let scene = Scene::new();
    scene.0.write("compile.py", include_str!("compile.py"));
    scene.0.write(
        "library.a",
        std::fs::read(toolkit().join("lib/libcudadevrt.a")).unwrap(),
    );
    scene.0.write("other.cu", "");
    let load = |inputs: &str, way: &str, version| {
        let compilers = run_time_compilers();
        let make = format!(
            "compile.py {} {inputs} -maxrregcount=24",
            compilers.display()
        );
        scene.build("python3", &make);
        scene.take_images();
        let home = compilers.parent().unwrap().to_str().unwrap();
        scene.load(
            &format!("{way} kernel.ptx"),
            &[("CUDA_HOME", home), ("MOCK_VERSION", version)],
        )
    };
    for (inputs, way) in [
        ("kernel.ptx", "linked"),
        ("kernel.ptx+library.a", "linked-with-library"),
    ] {
        let ran = load(inputs, way, "13000");
        assert_eq!(ran.are_rewritten(), [true], "{way}: {}", ran.errors);
        let ran = load(&format!("{inputs} -Xptxas=-O0"), way, "13000");
        assert_eq!(ran.are_rewritten(), [false], "{way}");
        assert_has(&ran.errors, &["left 1 module alone (substitute)"]);
    }
    let ran = load("kernel.ptx", "linked", "19000");
    assert_eq!(ran.are_rewritten(), [false]);
    assert_has(&ran.errors, &["nvidia-nvjitlink==19.0.*"]);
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
