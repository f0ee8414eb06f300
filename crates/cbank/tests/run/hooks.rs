//! Each way in which a program can reach the driver.

use cbank_binary::EntryKind;

use crate::scene::{CBANK, LINK, Scene, modules};
use crate::workshop::assert_has;

#[test]
fn every_loading_function_gets_the_code_that_cbank_nvcc_makes() {
    let scene = Scene::new();
    let ways = "data fatbin file logged library library-file dlsym child unnoticed runtime";
    let loads = Vec::from_iter(ways.split(' ').map(|way| format!("{way} kernel.fatbin")));
    let ran = scene.load(&loads.join(" "), &[]);
    assert_eq!(ran.images, vec![ran.images[0].clone(); loads.len()]);
    scene.assert_as_built(&ran.images[0], "-arch=sm_90");
    let ptx = |image: &[u8]| modules(image, EntryKind::Ptx);
    assert_eq!(ptx(&ran.images[0]), ptx(&scene.read("kernel.fatbin")));
    assert_has(
        &ran.errors,
        &[
            "cbank: substitute",
            ": moved 4 reads in 1 kernel (4 global)\n",
        ],
    );
}

#[test]
fn what_cbank_itself_gives_the_driver_is_left() {
    let scene = Scene::new();
    scene.program("cbank", scene.read("client"));
    let ran = scene.observe(&mut scene.cbank("run ./cbank data kernel.ptx"));
    assert_eq!(ran.are_rewritten(), [false]);
    assert_has(&ran.errors, &["loaded no CUDA module"]);
}

#[test]
fn every_kind_of_binding_reaches_the_hook() {
    let scene = Scene::new();
    for flags in [
        "-Wl,-z,now",
        "-fno-plt",
        "-no-pie -fno-pic",
        "-fsanitize=address",
    ] {
        scene.build("gcc", &format!("{flags} client.c -o client {LINK}"));
        let ran = scene.load("data kernel.ptx", &[("ASAN_OPTIONS", "detect_leaks=0")]);
        assert_eq!(ran.are_rewritten(), [true], "{flags}");
    }
}

#[test]
fn an_embedded_module_is_named_by_its_executable_or_library() {
    let scene = Scene::new();
    let embedding = "-DEMBEDDED=\"kernel.fatbin\" client.c";
    scene.build("gcc", &format!("{embedding} -o client {LINK}"));
    scene.build(
        "gcc",
        &format!("{embedding} -shared -fPIC -o libfilter.so {LINK}"),
    );
    for (load, file) in [
        ("runtime none", "client"),
        ("./libfilter.so none", "libfilter.so"),
    ] {
        let ran = scene.load(load, &[]);
        assert_eq!(ran.are_rewritten(), [true]);
        assert_has(
            &ran.errors,
            &[
                &format!("substitute in {file}: moved"),
                "rewrote 1 of 1 module\n",
            ],
        );
    }
}

#[test]
fn threads_with_the_least_stack_share_one_rewrite() {
    let ran = Scene::new().load("threads kernel.fatbin", &[]);
    assert_eq!(ran.are_rewritten(), [true; 8]);
    assert_has(&ran.errors, &["rewrote 1 of 1 module\n"]);
}

#[test]
fn a_function_of_a_later_cuda_is_left_alone() {
    assert_eq!(
        Scene::new()
            .load("cuda-14 kernel.fatbin", &[])
            .are_rewritten(),
        [false]
    );
}

#[test]
fn a_bad_image_gets_the_drivers_own_answer() {
    let scene = Scene::new();
    let mut fatbin = scene.read("kernel.fatbin");
    scene.0.write("cut", &fatbin[..200]);
    fatbin[13] = 1;
    scene.0.write("huge", fatbin);
    scene.0.write("text", "no PTX");
    scene
        .0
        .write("wrong", ".version 9.0\n.target sm_90\n.entry k( {");
    let loads = "null none file none file . data huge data cut data text data wrong data none";
    let plain = scene.observe(&mut scene.0.command("./client", loads));
    let ran = scene.observe(&mut scene.cbank(&format!("run -- ./client {loads}")));
    assert_eq!((ran.output, ran.images), (plain.output, plain.images));
}

#[test]
fn a_library_with_much_static_thread_local_storage_still_starts() {
    let scene = Scene::new();
    let source = "__thread char big[300000]; char *get(void) { return big; }";
    scene.0.write("big.c", source);
    scene.build(
        "gcc",
        "-shared -fPIC -ftls-model=initial-exec big.c -o libbig.so",
    );
    scene.build(
        "gcc",
        &format!("client.c -o client -Wl,--no-as-needed ./libbig.so {LINK}"),
    );
    assert_eq!(scene.load("data kernel.ptx", &[]).are_rewritten(), [true]);
}

#[test]
fn the_innermost_cbank_run_serves_a_program() {
    let scene = Scene::new();
    let nested = format!("run --log off -- {CBANK} run --place shared -- ./client data kernel.ptx");
    let ran = scene.observe(&mut scene.cbank(&nested));
    assert_has(&String::from_utf8_lossy(&ran.images[0]), &["ld.shared"]);
    assert_has(&ran.errors, &["(5 shared)", "rewrote 1 of 1 module\n"]);
}

#[test]
fn a_module_that_comes_through_a_pipe_is_left_to_the_driver() {
    let scene = Scene::new();
    let mut cbank = scene.cbank("run -- sh -c");
    let ran = scene.observe(cbank.arg("mkfifo pipe; cat kernel.ptx > pipe & ./client file pipe"));
    assert_eq!(ran.images, [scene.read("kernel.ptx")]);
}
