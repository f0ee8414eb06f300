//! Which modules are swapped, and for what.

use cbank_binary::{Cubin, EntryKind};
use cbank_testkit::{library_flag, tool};

use crate::scene::{CBANK, LINK, Scene, is_rewritten, modules};
use crate::workshop::assert_has;

/// Asserts that the driver gets the file as it is, and that the summary says why.
#[track_caller]
fn assert_left(scene: &Scene, (way, file): (&str, &str), variables: &[(&str, &str)], why: &str) {
    let ran = scene.load(&format!("{way} {file}"), variables);
    assert!(ran.images == [scene.read(file)], "{}", ran.errors);
    assert_has(
        &ran.errors,
        &["left 1 module alone", why, "rewrote 0 of 1 module"],
    );
}

#[test]
fn the_builds_own_flags_and_target_are_kept() {
    let scene = Scene::new();
    for (flags, gpu) in [
        (
            "-arch=sm_90a -maxrregcount=24 -fmad=false -lineinfo -Xptxas=-O2,-dlcm=cg",
            "90",
        ),
        ("-arch=sm_80", "86"),
        ("-gencode=arch=compute_120,code=sm_120", "120"),
    ] {
        let with_ptx = flags.replace("code=sm_120", "code=[sm_120,compute_120]");
        scene.build("nvcc", &format!("{with_ptx} -fatbin kernel.cu"));
        let ran = scene.load("runtime kernel.fatbin", &[("MOCK_GPUS", gpu)]);
        scene.assert_as_built(
            &ran.images[0],
            &flags.replace("-arch=sm_90a", "-gencode=arch=compute_90a,code=sm_90a"),
        );
    }
}

#[test]
fn each_visible_gpu_gets_its_own_code() {
    let scene = Scene::new();
    let targets =
        [75, 80, 90].map(|it| format!("-gencode=arch=compute_{it},code=[sm_{it},compute_{it}]"));
    scene.build("nvcc", &format!("{} -fatbin kernel.cu", targets.join(" ")));
    let ran = scene.load("runtime kernel.fatbin", &[("MOCK_GPUS", "90,86")]);
    let cubins = modules(&ran.images[0], EntryKind::Cubin);
    assert_eq!(
        Vec::from_iter(cubins.iter().map(|it| is_rewritten(it))),
        [false, true, true]
    );
}

#[test]
fn ptx_that_is_not_the_source_of_the_machine_code_is_never_used() {
    let scene = Scene::new();
    let source = String::from_utf8(scene.read("kernel.cu")).unwrap();
    for other in [
        source.replace("replaced ^", "replaced +"),
        source.replace("keys[16]", "keys[16] = {1}"),
    ] {
        scene.0.write("other/kernel.cu", other);
        scene.build("nvcc", "-arch=sm_90 -cubin other/kernel.cu -o other.cubin");
        let images =
            "--image3=kind=elf,sm=90,file=other.cubin --image3=kind=ptx,sm=90,file=kernel.ptx";
        scene.build("fatbinary", &format!("--create=mixed.fatbin -64 {images}"));
        assert_left(
            &scene,
            ("runtime", "mixed.fatbin"),
            &[],
            "its PTX does not assemble to its machine code",
        );
    }
}

#[test]
fn code_with_no_ptx_for_this_gpu_is_left() {
    let scene = Scene::new();
    assert_left(
        &scene,
        ("data", "kernel.sm_90.cubin"),
        &[],
        "machine code with no PTX",
    );
    scene.build("nvcc", "-gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_120,code=compute_120 -fatbin kernel.cu");
    assert_left(
        &scene,
        ("runtime", "kernel.fatbin"),
        &[],
        "no PTX for this GPU",
    );
}

#[test]
fn ptx_that_the_driver_compiles_stays_ptx() {
    let scene = Scene::new();
    for variable in [("MOCK_GPUS", "120"), ("CUDA_FORCE_PTX_JIT", "1")] {
        let image = &scene.load("runtime kernel.fatbin", &[variable]).images[0];
        assert!(is_rewritten(&modules(image, EntryKind::Ptx)[0]));
        assert_eq!(
            modules(image, EntryKind::Cubin),
            modules(&scene.read("kernel.fatbin"), EntryKind::Cubin)
        );
    }
    assert_eq!(
        scene.load("40-registers kernel.ptx", &[]).are_rewritten(),
        [true]
    );
    assert_eq!(
        scene.load("targeted kernel.ptx", &[]).are_rewritten(),
        [true]
    );
    assert_left(
        &scene,
        ("targeted", "kernel.ptx"),
        &[("MOCK_GPUS", "100")],
        "CUjit_option 9",
    );
    assert_left(&scene, ("unoptimized", "kernel.ptx"), &[], "CUjit_option 7");
    let remedy = "ptxas 12.4. Run `pip install --no-deps 'nvidia-cuda-nvcc-cu12==12.4.*'`";
    assert_left(
        &scene,
        ("data", "kernel.ptx"),
        &[("MOCK_VERSION", "12040")],
        remedy,
    );
}

#[test]
fn a_missing_ptxas_is_named_only_for_a_module_that_would_gain() {
    let scene = Scene::new();
    scene.program("old", "#!/bin/sh\necho 'release 12.9, V12.9.41'");
    let old = [("CBANK_PTXAS", "./old")];
    assert_left(
        &scene,
        ("runtime", "kernel.fatbin"),
        &old,
        "nvidia-cuda-nvcc==13.0.88",
    );
    let ran = scene.load(
        "runtime kernel.fatbin",
        &[old[0], ("CBANK_PLACE", "constant")],
    );
    assert_eq!(
        ran.errors,
        "cbank: rewrote 0 of 1 module, and 1 had nothing to change\n"
    );

    // The remedy, in the Python environment that is active.
    let bin = "venv/lib/python3.12/site-packages/nvidia/cu13/bin";
    scene.build("mkdir", &format!("-p {bin}"));
    std::os::unix::fs::symlink(tool("ptxas"), scene.path(bin).join("ptxas")).unwrap();
    let venv = scene.path("venv").display().to_string();
    let ran = scene.load(
        "runtime kernel.fatbin",
        &[("CBANK_PTXAS", ""), ("PATH", ""), ("VIRTUAL_ENV", &venv)],
    );
    assert_eq!(ran.are_rewritten(), [true]);
}

#[test]
fn nvidias_libraries_are_left_however_they_hold_a_module() {
    let scene = Scene::new();
    let why = "NVIDIA's libraries are never modified";
    let embedding = "-DEMBEDDED=\"kernel.fatbin\" client.c";
    scene.build(
        "gcc",
        &format!("{embedding} -shared -fPIC -o libcublas.so.13 {LINK}"),
    );
    // It makes a module at run time.
    assert_left(&scene, ("./libcublas.so.13", "kernel.ptx"), &[], why);
    scene.0.write("static.c", "void cufftPlan1d(void) {}");
    scene.build("gcc", &format!("{embedding} static.c -o client {LINK}"));
    for load in ["./libcublas.so.13 none", "runtime none"] {
        let ran = scene.load(load, &[]);
        assert_eq!(ran.images, [scene.read("kernel.fatbin")]);
        assert_has(&ran.errors, &[why]);
    }
}

#[test]
fn a_kernel_with_one_of_their_names_is_not_folded_either() {
    let scene = Scene::new();
    let source = "extern \"C\" __global__ void gen_sequenced(int *x, int n) { *x /= n; }";
    scene.0.write("theirs.cu", source);
    scene.build(tool("nvcc").to_str().unwrap(), "-arch=sm_90 -ptx theirs.cu");
    let plan = "format_version = 2\n[kernel.gen_sequenced]\nfolds = [{ param1 = 7 }]";
    scene.0.write("cbank.toml", plan);
    assert_left(
        &scene,
        ("data", "theirs.ptx"),
        &[],
        "NVIDIA's libraries are never modified",
    );
}

#[test]
fn a_plan_applies_only_to_the_program_that_it_names() {
    let scene = Scene::new();
    scene.build(
        "gcc",
        &format!("-DEMBEDDED=\"kernel.fatbin\" client.c -o client {LINK}"),
    );
    for (source, embedded, at_run_time) in [
        ("client", "4 shared", "4 shared"),
        ("kernel.cu", "4 shared", "4 global"),
        ("libcuda.so.1", "4 global", "4 global"),
    ] {
        let entry = format!("sources = [\"{source}\"]\ntables.substitution = \"shared\"");
        scene.0.write(
            "cbank.toml",
            format!("format_version = 1\n[kernel.substitute]\n{entry}"),
        );
        assert_has(&scene.load("runtime none", &[]).errors, &[embedded]);
        assert_has(&scene.load("data kernel.ptx", &[]).errors, &[at_run_time]);
    }
}

const UNITS: [&str; 2] = [
    "extern __constant__ unsigned char table[256];
     __device__ unsigned look(unsigned at);
     __global__ void both(unsigned *words) { words[threadIdx.x] = look(words[threadIdx.x]) + table[words[threadIdx.x + 32] & 255]; }
     int main() { both<<<1, 1>>>(0); }",
    "__constant__ unsigned char table[256];
     __device__ unsigned look(unsigned at) { return table[at & 255]; }
     __global__ void never_launched(float *value) { *value = 1 / *value; }",
];

#[test]
fn a_separately_compiled_program_is_linked_again_only_if_that_gives_its_code() {
    let scene = Scene::new();
    let build = |compiler: &str, folder: &str, second: &str| {
        scene.0.write("1.cu", UNITS[0]);
        scene.0.write("2.cu", second);
        scene.build("mkdir", folder);
        let flags = format!(
            "-arch=sm_90 -rdc=true 1.cu 2.cu -o app {} --keep --keep-dir={folder}",
            library_flag()
        );
        scene.build("env", &format!("{compiler} {flags}"));
    };
    build("nvcc", "plain", UNITS[1]);
    scene.build("cp", "plain/1.fatbin plain/2.fatbin .");
    let ran = scene.load("device-linked plain/app_dlink.fatbin", &[]);
    assert_has(&ran.errors, &["both", "moved", "rewrote 1 of 1 module"]);
    let loaded = &modules(&ran.images[0], EntryKind::Cubin)[0];
    let kernels = Cubin::parse(loaded).unwrap();
    assert!(
        !kernels
            .functions()
            .iter()
            .any(|it| it.name.contains("never_launched"))
    );
    build(&format!("{CBANK} nvcc"), "built", UNITS[1]);
    let code = |cubin: &[u8]| Cubin::parse(cubin).unwrap().instructions().unwrap();
    assert_eq!(
        code(loaded),
        code(&scene.read("built/app_dlink.sm_90.cubin"))
    );
    assert_ne!(
        code(loaded),
        code(&scene.read("plain/app_dlink.sm_90.cubin"))
    );

    build("nvcc -lineinfo", "lines", UNITS[1]);
    scene.build("cp", "lines/1.fatbin lines/2.fatbin .");
    let ran = scene.load("device-linked lines/app_dlink.fatbin", &[]);
    assert_eq!(ran.are_rewritten(), [true], "{}", ran.errors);

    scene.build("cp", "plain/1.fatbin plain/2.fatbin .");
    build("nvcc", "other", &UNITS[1].replace("at & 255", "at & 127"));
    assert_left(
        &scene,
        ("device-linked", "other/app_dlink.fatbin"),
        &[],
        "does not assemble to its machine code",
    );
    assert_left(
        &scene,
        ("device-linked", "plain/app_dlink.fatbin"),
        &[("MOCK_GPUS", "120")],
        "cannot repeat",
    );
}
