//! Code that could not be checked.

use cbank_text::count;

/// Why some of a readable input's code could not be checked.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gap {
    /// There is only machine code.
    NoPtx {
        /// For how many kernels. It is 0 for a unit of device functions.
        kernels: usize,
    },
    /// There is only LTO IR.
    LtoIr,
    /// It was built with `-G`.
    DebugBuild,
    /// The optimizer has no plan for it, for this reason.
    NoPlan(String),
}

impl Gap {
    /// What was not checked and why, and what to do about it.
    pub(crate) fn explain(&self) -> (String, &'static str) {
        const CODE_RULES: &str =
            "divergent-read, uniform-sweep, table-overrun and stack-copy did not run";
        match self {
            Self::NoPtx { kernels } => {
                let code = match kernels {
                    0 => "its device code".to_owned(),
                    _ => count(*kernels, "kernel"),
                };
                (
                    format!("there is no PTX for {code}, so {CODE_RULES} there"),
                    "rebuild with PTX, as `-arch=sm_90` or `-gencode arch=compute_90,code=compute_90` does, or check the .cu files",
                )
            }
            Self::LtoIr => (
                "it holds only LTO IR, so no rule ran".to_owned(),
                "rebuild without `-dlto`, or check the .cu files",
            ),
            Self::DebugBuild => (
                format!(
                    "a debug build reads constants differently from a release build, so {CODE_RULES}"
                ),
                "rebuild with `-lineinfo` in place of `-G`",
            ),
            Self::NoPlan(cause) => (
                format!("divergent-read, uniform-sweep and table-overrun did not run: {cause}"),
                "make the constants fit, and check again",
            ),
        }
    }
}
