//! What the compilers make of the header.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use cbank_testkit::{compile_to_ptx, repository_path, run, stdout_of, tool};

const KERNELS: &str = "tests/cases/arena/kernels.cu";

pub static BY_NVCC: LazyLock<String> = LazyLock::new(|| {
    let header = repository_path("crates/cbank-arena/include/cbank/view.cuh");
    compile_to_ptx(
        &repository_path(KERNELS),
        &["-Werror=all-warnings", "-include", header.to_str().unwrap()],
    )
});

/// cudarc finds NVRTC only by its name, and the pinned one is on no search path.
pub static BY_NVRTC: LazyLock<String> = LazyLock::new(|| {
    type Program = *mut c_void;
    type Strings = *const *const c_char;
    type Create = unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int;
    type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
    type Get = unsafe extern "C" fn(Program, *mut c_void) -> c_int;

    let kernels = std::fs::read_to_string(repository_path(KERNELS)).unwrap();
    let source = CString::new([cbank_arena::HEADER, &kernels].concat()).unwrap();
    // SAFETY: the types are those of `nvrtc.h`, and each buffer has the size that NVRTC asked for.
    unsafe {
        let [_builtins, nvrtc] = cbank_testkit::arena::nvrtc_libraries()
            .map(|path| libloading::Library::new(path).unwrap());
        let mut program = null_mut();
        nvrtc.get::<Create>("nvrtcCreateProgram").unwrap()(
            &mut program,
            source.as_ptr(),
            null(),
            0,
            null(),
            null(),
        );
        let status = nvrtc.get::<Compile>("nvrtcCompileProgram").unwrap()(program, 0, null());
        let text = |what: &str| {
            let mut size = 0usize;
            nvrtc.get::<Get>(format!("nvrtcGet{what}Size")).unwrap()(
                program,
                (&raw mut size).cast(),
            );
            let mut bytes = vec![0u8; size + 1];
            nvrtc.get::<Get>(format!("nvrtcGet{what}")).unwrap()(
                program,
                bytes.as_mut_ptr().cast(),
            );
            CStr::from_bytes_until_nul(&bytes)
                .unwrap()
                .to_string_lossy()
                .into_owned()
        };
        assert_eq!((status, text("ProgramLog")), (0, String::new()));
        text("PTX")
    }
});

/// The SASS of `uniform`, `per_lane` and `sweep`.
fn sass(ptx: &str, arch: &str) -> [String; 3] {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernels.ptx"), ptx).unwrap();
    let command = |name| {
        let mut command = Command::new(tool(name));
        command.current_dir(&folder);
        command
    };
    run(command("ptxas").args(["-arch", arch, "kernels.ptx", "-o", "kernels.cubin"]));
    let listing = stdout_of(command("cuobjdump").args(["-sass", "kernels.cubin"]));
    ["uniform\n", "per_lane\n", "sweep\n"].map(|kernel| {
        listing
            .split("Function : ")
            .find(|it| it.starts_with(kernel))
            .unwrap()
            .to_owned()
    })
}

fn check_reads(ptx: &str) {
    for arch in ["sm_75", "sm_90", "sm_120"] {
        let [uniform, per_lane, sweep] = sass(ptx, arch);
        assert!(
            uniform.contains("c[0x3]") && !uniform.contains(" LD."),
            "{uniform}"
        );
        assert!(
            !per_lane.contains("c[0x3]") && per_lane.contains(" LD."),
            "{per_lane}"
        );
        assert!(
            sweep.contains("c[0x3]") && sweep.contains(" LD.E.128"),
            "{sweep}"
        );
        // A short sweep is only as fast as a static symbol if it goes through a uniform register.
        assert!(arch != "sm_90" || !sweep.contains("c[0x3][R"), "{sweep}");
    }
}

#[test]
fn nvcc_gives_each_read_its_instruction() {
    check_reads(&BY_NVCC);
}

#[test]
fn nvrtc_gives_each_read_its_instruction() {
    check_reads(&BY_NVRTC);
}
