//! The kinds of data that a kernel keeps outside the constant bank, and the ways to write them.

use crate::rng::Rng;

/// Where the data lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// A table of literals on the stack.
    StackTable,
    /// A stack copy of a by-value parameter.
    ParameterCopy,
    /// A stack copy of a `__constant__` object.
    ConstantCopy,
    /// A `__device__` or `static const` table.
    DeviceTable,
}

impl Home {
    /// Every home.
    pub const ALL: [Self; 4] = [
        Self::StackTable,
        Self::ParameterCopy,
        Self::ConstantCopy,
        Self::DeviceTable,
    ];

    /// The ways in which data here can be written. The host has no pointer to a stack.
    pub fn writes(self) -> Vec<Write> {
        let suits = |it: &Write| self == Self::DeviceTable || !it.is_through_the_host();
        Write::ALL.into_iter().filter(suits).collect()
    }
}

/// A write that an analysis could miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    /// A literal at a fixed index, in one thread.
    RareBranch,
    /// By a function that is not inlined.
    Callee,
    /// Through a pointer that went through memory, a call or an integer.
    StoredPointer,
    /// At an index that is known only at run time.
    RunTimeIndex,
    /// By an atomic. The stack allows none, so there the atomic hands on the pointer.
    Atomic,
    /// Literals over a part of it, after it was read.
    Overwrite,
    /// By `memcpy` or `memset`.
    Memcpy,
    /// Through a pointer that the host passes as an argument.
    HostArgument,
    /// Through one that the host passes inside a struct.
    HostStruct,
    /// Through one that the host leaves in a buffer.
    HostBuffer,
}

impl Write {
    /// Every way.
    pub const ALL: [Self; 10] = [
        Self::RareBranch,
        Self::Callee,
        Self::StoredPointer,
        Self::RunTimeIndex,
        Self::Atomic,
        Self::Overwrite,
        Self::Memcpy,
        Self::HostArgument,
        Self::HostStruct,
        Self::HostBuffer,
    ];

    /// Whether only the host knows what the write's pointer points at.
    pub fn is_through_the_host(self) -> bool {
        matches!(
            self,
            Self::HostArgument | Self::HostStruct | Self::HostBuffer
        )
    }
}

/// What a kernel keeps outside the bank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffBankKind {
    /// Where.
    pub home: Home,
    /// How the kernel changes it once it is filled, if it does.
    pub write: Option<Write>,
}

impl OffBankKind {
    /// A little over half of all kernels have one, and half of those only read it.
    pub(super) fn random(rng: &mut Rng) -> Option<Self> {
        let home = rng.weighted(&[
            (17, None),
            (6, Some(Home::StackTable)),
            (4, Some(Home::ParameterCopy)),
            (4, Some(Home::ConstantCopy)),
            (6, Some(Home::DeviceTable)),
        ])?;
        let mut writes = home.writes();
        // Only a test at run time can find these, so they count twice.
        writes.extend(home.writes().iter().filter(|it| it.is_through_the_host()));
        let write = rng.one_in(2).then(|| rng.pick(&writes));
        Some(Self { home, write })
    }
}
