//! The facts of special registers and of addresses, for one block shape or for any.

use super::bounds::WARP_SIZE;

use super::bounds::Bounds;
use super::fact::Fact;
use crate::program::Object;

const MOST_THREADS: u32 = 1024;

/// What is known of the launch.
#[derive(Clone)]
pub(super) struct Launch {
    pub anything: Fact,
    block: Option<[u32; 3]>,
    /// `%tid.x`, `%tid.y`, `%tid.z` and `%laneid`.
    thread: [Fact; 4],
}

impl Launch {
    pub fn new(block: Option<[u32; 3]>) -> Self {
        let below = |limit: u32| Bounds::between(0, u64::from(limit) - 1);
        let thread = match block {
            Some(block) => {
                let [x, y, z] = block;
                let coordinate = |(stride, extent): (u32, u32)| {
                    let threads = 0..x * y * z;
                    Fact::exact(threads.map(|it| u64::from(it / stride % extent)).collect())
                };
                [(1, x), (x, y), (x * y, z), (1, WARP_SIZE)].map(coordinate)
            }
            None => [
                Fact::thread_x(0, below(MOST_THREADS)),
                Fact::varying(below(MOST_THREADS)),
                Fact::varying(below(MOST_THREADS)),
                Fact::varying(below(WARP_SIZE)),
            ],
        };
        Self {
            anything: Fact::varying(Bounds::ANY),
            block,
            thread,
        }
    }

    pub fn special_register(&self, name: &str) -> Fact {
        let (base, component) = name.split_once('.').unwrap_or((name, ""));
        let axis = ["x", "y", "z"].iter().position(|&axis| axis == component);
        match (base, axis) {
            ("%tid", Some(axis)) => self.thread[axis].clone(),
            ("%laneid", _) => self.thread[3].clone(),
            ("%ntid", Some(axis)) => match self.block {
                Some(block) => Fact::constant(block[axis].into()),
                None => Fact::uniform(Bounds::between(1, MOST_THREADS.into())),
            },
            ("%ctaid" | "%nctaid", _) => Fact::uniform(Bounds::between(0, i32::MAX as u64)),
            ("WARP_SZ", _) => Fact::constant(WARP_SIZE.into()),
            (
                "%warpid" | "%nwarpid" | "%smid" | "%nsmid" | "%gridid" | "%clock" | "%clock64",
                _,
            )
            | ("%clusterid" | "%nclusterid" | "%cluster_ctaid" | "%cluster_nctaid", _)
            | ("%cluster_ctarank" | "%cluster_nctarank" | "%dynamic_smem_size", _) => {
                Fact::uniform(Bounds::ANY)
            }
            _ => Fact::varying(Bounds::ANY),
        }
    }
}

/// A stand-in address that differs from table to table, so that a choice between two counts as two.
pub(super) fn address_of(table: Object) -> Fact {
    let slot = match table {
        Object::Variable(index) => index % 1024,
        Object::Param(_, index) => 1024 + index % 512,
        Object::Local(_, index) => 1536 + index % 511,
    };
    let mut address = Fact::constant(u64::from(slot + 1) << 20);
    address.table = Some(table);
    address
}
