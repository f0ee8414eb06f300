//! The rules' names and pages.

/// A kind of finding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// Lanes read different addresses of a constant or a by-value parameter.
    DivergentRead,
    /// A loop falls off the sweep cliff.
    UniformSweep,
    /// A read is certain to leave its table.
    TableOverrun,
    /// The constants do not fit in their bank, or nearly do not.
    BankOverflow,
    /// A parameter or read-only table is copied to every thread's stack.
    StackCopy,
    /// An all-zero constant has a separate copy in several modules.
    DuplicateSymbol,
    /// A kernel's parameters do not fit in their bank.
    ParameterOverflow,
    /// The literals of a kernel and its callees do not fit in their bank.
    CompilerConstantOverflow,
    /// A kernel reads a zero copy of a constant that another file defines.
    ExternWithoutRdc,
    /// Host code uses a `__constant__` variable directly.
    HostAccess,
    /// nvcc has some other warning about constants.
    NvccWarning,
    /// An upload is not ordered against a launch that reads the symbol.
    RacingUpload,
    /// Another thread's or stream's upload came between an upload and its launch.
    ClobberedUpload,
    /// A launch reads a copy of a symbol that nothing wrote.
    UnwrittenSymbol,
    /// An upload returned an error.
    FailedUpload,
    /// A launch reads bytes that the uploads left out.
    ShortUpload,
    /// A copy runs past the end of its symbol.
    UploadOverrun,
    /// An upload seems to hold another type than the kernel reads.
    WrongElementType,
    /// A symbol holds a host address.
    HostPointer,
    /// Host code passes on or fills the variable that only stands for a symbol.
    HostPlaceholder,
    /// An upload goes to a `const` symbol.
    FoldedConstant,
    /// An upload is overwritten before any launch reads it.
    ReplacedUpload,
    /// An upload's source changes before the copy has read it.
    StaleSource,
    /// A graph lacks the upload that its launch was captured with.
    UncapturedUpload,
    /// A kernel stores to a constant.
    ConstantWrite,
}

impl Rule {
    /// Every rule.
    pub const ALL: &[Self] = &[
        Self::DivergentRead,
        Self::UniformSweep,
        Self::TableOverrun,
        Self::BankOverflow,
        Self::StackCopy,
        Self::DuplicateSymbol,
        Self::ParameterOverflow,
        Self::CompilerConstantOverflow,
        Self::ExternWithoutRdc,
        Self::HostAccess,
        Self::NvccWarning,
        Self::RacingUpload,
        Self::ClobberedUpload,
        Self::UnwrittenSymbol,
        Self::FailedUpload,
        Self::ShortUpload,
        Self::UploadOverrun,
        Self::WrongElementType,
        Self::HostPointer,
        Self::HostPlaceholder,
        Self::FoldedConstant,
        Self::ReplacedUpload,
        Self::StaleSource,
        Self::UncapturedUpload,
        Self::ConstantWrite,
    ];

    /// The rule that has this [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|rule| rule.name() == name)
    }

    /// Such as `divergent-read`.
    pub fn name(self) -> &'static str {
        match self {
            Self::DivergentRead => "divergent-read",
            Self::UniformSweep => "uniform-sweep",
            Self::TableOverrun => "table-overrun",
            Self::BankOverflow => "bank-overflow",
            Self::StackCopy => "stack-copy",
            Self::DuplicateSymbol => "duplicate-symbol",
            Self::ParameterOverflow => "parameter-overflow",
            Self::CompilerConstantOverflow => "compiler-constant-overflow",
            Self::ExternWithoutRdc => "extern-without-rdc",
            Self::HostAccess => "host-access",
            Self::NvccWarning => "nvcc-warning",
            Self::RacingUpload => "racing-upload",
            Self::ClobberedUpload => "clobbered-upload",
            Self::UnwrittenSymbol => "unwritten-symbol",
            Self::FailedUpload => "failed-upload",
            Self::ShortUpload => "short-upload",
            Self::UploadOverrun => "upload-overrun",
            Self::WrongElementType => "wrong-element-type",
            Self::HostPointer => "host-pointer",
            Self::HostPlaceholder => "host-placeholder",
            Self::FoldedConstant => "folded-constant",
            Self::ReplacedUpload => "replaced-upload",
            Self::StaleSource => "stale-source",
            Self::UncapturedUpload => "uncaptured-upload",
            Self::ConstantWrite => "constant-write",
        }
    }

    /// What it finds, in one sentence: the first below its page's title.
    pub fn summary(self) -> &'static str {
        self.page().lines().nth(2).unwrap_or_default()
    }

    /// The summary, and then its page's first paragraph on why that matters.
    pub fn description(self) -> String {
        let why = self.page().split("\n\n").nth(3).unwrap_or_default();
        format!("{} {}", self.summary(), why.replace('\n', " "))
    }

    /// What it finds, why that matters and how to fix it, in Markdown.
    pub fn page(self) -> &'static str {
        match self {
            Self::DivergentRead => include_str!("../rules/divergent-read.md"),
            Self::UniformSweep => include_str!("../rules/uniform-sweep.md"),
            Self::TableOverrun => include_str!("../rules/table-overrun.md"),
            Self::BankOverflow => include_str!("../rules/bank-overflow.md"),
            Self::StackCopy => include_str!("../rules/stack-copy.md"),
            Self::DuplicateSymbol => include_str!("../rules/duplicate-symbol.md"),
            Self::ParameterOverflow => include_str!("../rules/parameter-overflow.md"),
            Self::CompilerConstantOverflow => {
                include_str!("../rules/compiler-constant-overflow.md")
            }
            Self::ExternWithoutRdc => include_str!("../rules/extern-without-rdc.md"),
            Self::HostAccess => include_str!("../rules/host-access.md"),
            Self::NvccWarning => include_str!("../rules/nvcc-warning.md"),
            Self::RacingUpload => include_str!("../rules/racing-upload.md"),
            Self::ClobberedUpload => include_str!("../rules/clobbered-upload.md"),
            Self::UnwrittenSymbol => include_str!("../rules/unwritten-symbol.md"),
            Self::FailedUpload => include_str!("../rules/failed-upload.md"),
            Self::ShortUpload => include_str!("../rules/short-upload.md"),
            Self::UploadOverrun => include_str!("../rules/upload-overrun.md"),
            Self::WrongElementType => include_str!("../rules/wrong-element-type.md"),
            Self::HostPointer => include_str!("../rules/host-pointer.md"),
            Self::HostPlaceholder => include_str!("../rules/host-placeholder.md"),
            Self::FoldedConstant => include_str!("../rules/folded-constant.md"),
            Self::ReplacedUpload => include_str!("../rules/replaced-upload.md"),
            Self::StaleSource => include_str!("../rules/stale-source.md"),
            Self::UncapturedUpload => include_str!("../rules/uncaptured-upload.md"),
            Self::ConstantWrite => include_str!("../rules/constant-write.md"),
        }
    }
}
