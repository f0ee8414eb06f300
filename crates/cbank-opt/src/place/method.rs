//! What a placement has to say of itself.

use cbank_model::Placement;

use crate::access::kernel::Access;
use crate::access::legality::Legality;
use crate::place::rewriter::Rewriter;
use crate::place::staging::layout::Rows;
use crate::plan::reason::Obstacle;

pub(crate) struct Method {
    pub placement: Placement,
    /// Whether it can serve an access.
    pub check: fn(&Legality, &Access) -> Result<(), Obstacle>,
    pub source: Source,
}

/// Where a placement's loads read from.
pub(crate) enum Source {
    /// The table itself. The function rewrites these loads.
    InPlace(fn(&mut Rewriter, &[&Access])),
    /// A copy in shared memory. The function lists the layouts for a table whose widest read has this many bytes.
    Copy(fn(u64) -> Vec<Option<Rows>>),
}
