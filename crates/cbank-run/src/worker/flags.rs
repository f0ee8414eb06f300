//! The flags of ptxas, as cubins, fatbins and the driver's options record them.

use anyhow::{Result, bail};
use cbank_binary::Arch;

use crate::job::jit_option::{
    CACHE_MODE, DEBUG_INFO, FALLBACK_STRATEGY, MAX_REGISTERS, OPTIMIZATION_LEVEL, TARGET,
};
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

/// The flags that do what these `CUjit_option`s do on these GPUs.
pub fn of_jit_options(options: &[(u32, u32)], gpus: &[u32]) -> Result<String> {
    let flag = |&option: &(u32, u32)| {
        Ok(match option {
            (MAX_REGISTERS | FALLBACK_STRATEGY | DEBUG_INFO | CACHE_MODE, 0)
            | (OPTIMIZATION_LEVEL, 4) => String::new(),
            (TARGET, gpu) if gpus == [gpu] => String::new(),
            (MAX_REGISTERS, count) => format!(" -maxrregcount={count}"),
            (key, _) => bail!(Obstacle::JitOption(key)),
        })
    };
    options.iter().map(flag).collect()
}

/// The flags with which nvJitLink assembles PTX, when it has these options.
pub fn of_link(options: &[String], arch: Arch) -> Vec<String> {
    let is_for_ptxas =
        |it: &&str| matches!(*it, "-g" | "-lineinfo" | "-O0") || it.starts_with("-maxrregcount=");
    let flags = options.iter().filter_map(|it| {
        it.strip_prefix("-Xptxas=")
            .or(Some(&**it).filter(is_for_ptxas))
    });
    for_target(&Vec::from_iter(flags.chain(["-c"])).join(" "), arch)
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
