//! The flags of ptxas, as cubins, fatbins and the driver's options record them.

use anyhow::{Result, bail};
use cbank_binary::Arch;

use crate::verdict::Obstacle;

/// One word for each flag, with its value after a `=`, which is the only form that NVRTC passes on.
pub fn split(recorded: &str) -> Vec<String> {
    let mut flags: Vec<String> = Vec::new();
    for word in recorded.split_whitespace() {
        match flags.last_mut().filter(|_| !word.starts_with('-')) {
            Some(flag) => *flag += &format!("={word}"),
            None => flags.push(word.to_owned()),
        }
    }
    flags
}

/// The recorded flags, for this target unless they name one.
pub fn for_target(recorded: &str, arch: Arch) -> Vec<String> {
    let mut flags = split(recorded);
    if !flags.iter().any(|it| it.starts_with("-arch=")) {
        flags.insert(0, format!("-arch={arch}"));
    }
    flags
}

/// The flags that do what these `CUjit_option`s do.
pub fn of_jit_options(options: &[(u32, u32)]) -> Result<String> {
    const MAX_REGISTERS: u32 = 0;
    const OPTIMIZATION_LEVEL: u32 = 7;
    const DEBUG_INFO: u32 = 11;
    const CACHE_MODE: u32 = 14;
    let flag = |&option: &(u32, u32)| {
        Ok(match option {
            (MAX_REGISTERS | DEBUG_INFO | CACHE_MODE, 0) | (OPTIMIZATION_LEVEL, 4) => String::new(),
            (MAX_REGISTERS, count) => format!(" -maxrregcount={count}"),
            (key, _) => bail!(Obstacle::JitOption(key)),
        })
    };
    options.iter().map(flag).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_is_joined_to_its_flag() {
        assert_eq!(
            super::split("-maxrregcount 40 -lineinfo  -O2 --fmad false -dlcm=cg "),
            [
                "-maxrregcount=40",
                "-lineinfo",
                "-O2",
                "--fmad=false",
                "-dlcm=cg"
            ]
        );
    }
}
