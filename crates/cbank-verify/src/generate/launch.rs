//! A kernel's grid and its scalar arguments.

/// How a kernel is launched.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// The number of blocks, all along x.
    pub blocks: u32,
    /// The shape of a block.
    pub block: [u32; 3],
    /// The argument `count`: a short trip count that the compiler cannot see.
    pub count: u32,
    /// The argument `rounds`: a long trip count that the compiler cannot see.
    pub rounds: u32,
    /// The argument `key`: any value.
    pub key: u32,
}

impl Launch {
    /// The number of threads in a block.
    pub fn block_threads(&self) -> u32 {
        self.block.iter().product()
    }

    /// The number of threads in the grid.
    pub fn threads(&self) -> u32 {
        self.blocks * self.block_threads()
    }
}
