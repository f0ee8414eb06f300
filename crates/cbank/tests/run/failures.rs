//! Whatever goes wrong on cbank's side, the program gets the original, and is told once.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use cbank_testkit::tool;

use crate::scene::{CBANK, Ran, Scene, is_rewritten};
use crate::workshop::assert_has;

const TWICE: &str = "data kernel.fatbin logged kernel.fatbin";
const FAULTY: (&str, &str) = ("CBANK_PTXAS", "./faulty");

/// A ptxas that first runs a command, whenever it has to assemble.
fn write_ptxas(scene: &Scene, command: &str) {
    let real = tool("ptxas");
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = --version ] || {{ {command}; }}\nexec '{}' \"$@\"",
        real.display()
    );
    scene.program("faulty", script);
}

#[track_caller]
fn assert_original(scene: &Scene, ran: &Ran, why: &str) {
    assert!(
        ran.images == [(); 2].map(|()| scene.read("kernel.fatbin")),
        "{}",
        ran.errors
    );
    assert_eq!(ran.errors.matches("warning").count(), 1, "{}", ran.errors);
    assert_has(&ran.errors, &["warning", why]);
}

#[test]
fn a_crash_or_a_hang_costs_only_that_run() {
    let scene = Scene::new();
    for (fault, timeout, why) in [
        ("kill -SEGV $$", "", "ptxas ended with signal: 11"),
        (
            "kill -KILL $PPID",
            "",
            "the process that rewrites it ended with signal: 9",
        ),
        ("sleep 600", "1", "took more than 1 s"),
    ] {
        write_ptxas(&scene, &format!("[ -e mended ] || {fault}"));
        assert_original(
            &scene,
            &scene.load(TWICE, &[FAULTY, ("CBANK_TIMEOUT", timeout)]),
            why,
        );
    }
    scene.0.write("mended", "");
    assert_eq!(scene.load(TWICE, &[FAULTY]).are_rewritten(), [true; 2]);
}

#[test]
fn a_rewrite_that_the_driver_refuses_is_followed_by_the_original() {
    let scene = Scene::new();
    assert_original(
        &scene,
        &scene.load(TWICE, &[("MOCK_REFUSE", "1")]),
        "with error 200",
    );
}

#[test]
fn a_full_disk_stops_only_the_rewrite() {
    let scene = Scene::new();
    // The hook is then in the cache already.
    scene.observe(&mut scene.cbank("run true"));
    let script = format!(
        "ulimit -S -f 1; exec {CBANK} run sh -c 'ulimit -S -f unlimited; ./client {TWICE}'"
    );
    let mut shell = scene.0.command("sh", "-c");
    let ran = scene.observe(shell.arg(script).env("CBANK_CACHE", "cache"));
    assert_original(&scene, &ran, "cannot write a temporary file");
    assert_original(
        &scene,
        &scene.load(TWICE, &[("TMPDIR", "missing")]),
        "the program runs unchanged",
    );
}

#[test]
fn a_warm_cache_needs_no_ptxas_and_a_damaged_one_is_mended() {
    let scene = Scene::new();
    write_ptxas(&scene, "touch assembled");
    let first = scene.load(TWICE, &[FAULTY]);
    assert_eq!(first.are_rewritten(), [true; 2]);
    fs::remove_file(scene.path("assembled")).unwrap();
    let warm = scene.load(TWICE, &[FAULTY]);
    assert!(
        warm.images == first.images
            && warm.errors == first.errors
            && !scene.path("assembled").exists()
    );

    let list = |folder| fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    for file in list(scene.path("cache")).flat_map(list) {
        let mut bytes = fs::read(&file).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(file, bytes).unwrap();
    }
    assert!(
        scene.load(TWICE, &[FAULTY]).images == first.images && scene.path("assembled").exists()
    );
}

#[test]
fn a_cache_that_others_can_write_is_not_used() {
    let scene = Scene::new();
    write_ptxas(&scene, "touch assembled");
    scene.load(TWICE, &[FAULTY]);
    fs::remove_file(scene.path("assembled")).unwrap();
    scene.set_mode("cache", 0o777);
    let ran = scene.load(TWICE, &[FAULTY]);
    assert!(ran.are_rewritten() == [true; 2] && scene.path("assembled").exists());
    assert_has(&ran.errors, &["warning: the cache is not used"]);
    let variables = scene
        .observe(&mut scene.cbank("run printenv LD_AUDIT CUPY_CACHE_DIR"))
        .output;
    assert!(
        !variables.contains(scene.path("cache").to_str().unwrap()),
        "{variables}"
    );
}

#[test]
fn sixteen_at_once_on_an_empty_cache_get_the_same_code_though_one_is_killed() {
    let scene = Scene::new();
    write_ptxas(
        &scene,
        "[ -z \"$DOOMED\" ] || { touch started; sleep 600; }",
    );
    let start = |doomed| {
        let mut cbank = scene.cbank("run --log off -- ./client data kernel.fatbin");
        cbank
            .envs([FAULTY, ("DOOMED", doomed)])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut doomed = start("yes");
    while !scene.path("started").exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
    let others = [""; 15].map(start);
    doomed.kill().and_then(|()| doomed.wait()).unwrap();
    for other in others {
        assert_eq!(other.wait_with_output().unwrap().stdout, b"0\n");
    }
    // The killed one's program may have had the time to load its original.
    let images = Vec::from_iter(
        scene
            .take_images()
            .into_iter()
            .filter(|it| is_rewritten(it)),
    );
    assert_eq!(images, vec![images[0].clone(); 15]);
    scene.assert_as_built(&images[0], "-arch=sm_90");
}

#[test]
fn a_process_that_outlives_cbank_goes_on_without_it() {
    let scene = Scene::new();
    let later =
        "(while kill -0 $PPID 2>/dev/null; do sleep 0.05; done; ./client data kernel.ptx) &";
    let mut cbank = scene.cbank("run --log off -- sh -c");
    let child = cbank
        .arg(later)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = child.unwrap();
    // Until it is waited for, cbank's process number stays in use.
    assert!(child.wait().unwrap().success());
    let finished = child.wait_with_output().unwrap();
    assert_eq!(
        (&*finished.stdout, &*finished.stderr),
        (&b"0\n"[..], &b""[..])
    );
    assert_eq!(scene.take_images(), [scene.read("kernel.ptx")]);
}

#[test]
fn a_program_does_not_wait_for_ever_for_a_cbank_that_is_stuck() {
    let scene = Scene::new();
    let mut cbank = scene.cbank("run --log off -- sh -c");
    cbank.arg(format!(
        "kill -STOP $PPID; ./client {TWICE}; kill -CONT $PPID"
    ));
    let ran = scene.observe(cbank.env("CBANK_TIMEOUT", "1"));
    assert_eq!(ran.images, [(); 2].map(|()| scene.read("kernel.fatbin")));
}

#[test]
fn a_cubin_that_is_cut_short_is_never_loaded() {
    let scene = Scene::new();
    // It spares the original and the runs that validate, and so cuts only the final cubin.
    let cut = format!(
        r#"eval "input=\${{$#}} output=\${{$(($# - 1))}}"
        if grep -q __cbank_rewritten "$input" && ! echo "$@" | grep -q lineinfo; then
          '{}' "$@"; exec truncate -s -8 "$output"
        fi"#,
        tool("ptxas").display()
    );
    write_ptxas(&scene, &cut);
    assert_original(&scene, &scene.load(TWICE, &[FAULTY]), "cut short");
}
