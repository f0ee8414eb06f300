//! Loops of dependent reads with no mask, where only the table's contents bound the index.

use super::body::{Body, FINISH, emit};
use super::table::FAR_LINK;

impl Body<'_> {
    /// A chase that strays only where its links do.
    pub fn chase(&mut self) {
        self.follow_links(false);
    }

    /// The same, or one that also leaves its table in one late round.
    pub fn straying_chase(&mut self) {
        let strays_late = self.rng.one_in(3);
        self.follow_links(strays_late);
    }

    fn follow_links(&mut self, strays_late: bool) {
        let links = self.links.expect("a kernel that chases has links");
        let (at, round) = (self.fresh_name("at"), self.fresh_name("i"));
        let (limit, trips) = match self.scope.repeats {
            1 => self
                .rng
                .pick(&[("rounds", self.launch.rounds), ("100", 100), ("500", 500)]),
            _ => ("count", self.launch.count),
        };
        // Below the table, an unsigned index wraps.
        let kind = self.rng.pick(&["int", "unsigned"]);
        let start = match self.rng.one_in(4) {
            true => self.index(links.len),
            false => format!("(x + gid) % {}", links.len),
        };
        emit!(self, "{kind} {at} = {start};");
        let together = self.scope.together && !self.warps_may_be_split;
        self.loop_of(
            &format!("int {round} = 0; {round} < {limit}; ++{round}"),
            |body| {
                // What comes before a stray read must not be done twice, nor what comes after it left out.
                let side = body.rng.below(5);
                if side < 2 {
                    body.side_effect(&at, together);
                }
                for _ in 0..body.rng.pick(&[1, 1, 2]) {
                    emit!(body, "{at} = {}[{at}];", links.name);
                    emit!(body, "h = h * 33 + {at};");
                }
                if strays_late {
                    let (late, lanes) = (trips - body.rng.within(2..=3), body.condition().text);
                    emit!(
                        body,
                        "if ({round} == {late} && ({lanes})) {at} += {FAR_LINK};"
                    );
                }
                if side > 2 {
                    body.side_effect(&at, together);
                }
            },
        );
        emit!(
            self,
            "h = mix(mix(h, {at}), *(volatile unsigned*)&out[gid].y);"
        );
    }

    /// One statement beside a chase's read. A loop has only one, so that no lane leaves a barrier behind.
    fn side_effect(&mut self, at: &str, together: bool) {
        let whole_warps = self.launch.block_threads().is_multiple_of(32);
        let may_return = u32::from(self.scope.may_return);
        let [barrier, shuffle] = [together, together && whole_warps].map(u32::from);
        let store = format!(
            "*(volatile unsigned*)&out[gid].y = *(volatile unsigned*)&out[gid].y * 3 + {at};"
        );
        let leave = format!("if (h % 61 == 0) {{ {FINISH} return; }}");
        let count = format!("h += __syncthreads_count({at} & 1);");
        let swap = format!("{at} = __shfl_xor_sync(0xffffffff, {at}, 5);");
        let vote = format!("h ^= __ballot_sync(0xffffffff, {at} & 2);");
        let statement: &str = self.rng.weighted(&[
            (3, store.as_str()),
            (2, "if (h % 61 == 0) break;"),
            (1, "if (h % 3 == 0) { h += 7; continue; }"),
            (may_return, &leave),
            (barrier, "__syncthreads();"),
            (2 * barrier, &count),
            (2 * shuffle, &swap),
            (shuffle, &vote),
        ]);
        self.line(statement);
        self.warps_may_be_split |= statement == leave;
    }
}
