//! Truncated and corrupt files give errors, and never a panic.

use cbank_binary::{Cubin, Error, limits};

use crate::folder::{Folder, layouts};

/// Where a fatbin's first entry declares its size after decompression.
const DECLARED_SIZE: std::ops::Range<usize> = 16 + 56..16 + 64;

fn compressed_fatbin(mode: &str) -> Vec<u8> {
    let flags = format!("-Xfatbin=-compress-all -compress-mode={mode}");
    Folder::new().nvcc(&format!("-arch=sm_90 -fatbin {flags} banks.cu"))
}

#[test]
fn a_truncated_file_is_an_error() {
    let folder = Folder::new();
    for form in ["-c", "-fatbin", "-cubin -rdc=true"] {
        let file = folder.nvcc(&format!("-arch=sm_90 {form} banks.cu"));
        for length in (5..file.len()).step_by(61) {
            let result = layouts(&file[..length]);
            assert!(
                matches!(result, Err(Error::Corrupt { .. })),
                "{form} cut at {length}"
            );
        }
    }
}

#[test]
fn no_changed_byte_causes_a_panic() {
    let cubin = Folder::new().nvcc("-arch=sm_90 -cubin -lineinfo banks.cu");
    for mut file in [cubin, compressed_fatbin("speed"), compressed_fatbin("size")] {
        let mut errors = 0;
        // Most of the fields that are followed lie near the two ends.
        for index in (0..300).chain((300..file.len()).rev().step_by(13)) {
            file[index] ^= 0xff;
            errors += usize::from(layouts(&file).is_err());
            errors += usize::from(Cubin::parse(&file).is_ok_and(|it| it.instructions().is_err()));
            file[index] ^= 0xff;
        }
        assert!(errors > 20, "only {errors} changes were noticed");
    }
}

#[test]
fn a_wrong_declared_size_is_refused() {
    for mode in ["speed", "size"] {
        let mut file = compressed_fatbin(mode);
        for size in [limits::MODULE_BYTES + 1, u64::MAX] {
            file[DECLARED_SIZE].copy_from_slice(&size.to_le_bytes());
            assert!(matches!(layouts(&file), Err(Error::TooLarge { bytes, .. }) if bytes == size));
        }
        for size in [10_u64, 1 << 20] {
            file[DECLARED_SIZE].copy_from_slice(&size.to_le_bytes());
            assert!(matches!(layouts(&file), Err(Error::Corrupt { .. })));
        }
    }
}

#[test]
fn many_large_modules_are_refused_together() {
    let mut file = compressed_fatbin("size");
    file[DECLARED_SIZE].copy_from_slice(&limits::MODULE_BYTES.to_le_bytes());
    let error = layouts(&file.repeat(65)).unwrap_err();
    assert!(
        error.to_string().starts_with("the sum of the modules is"),
        "{error}"
    );
}

#[test]
fn absurd_ptx_sizes_are_refused() {
    let text = b".version 8.0\n.target sm_90\n.const .b8 a[1], b[18446744073709551615];";
    assert!(matches!(layouts(text), Err(Error::TooLarge { .. })));
}
