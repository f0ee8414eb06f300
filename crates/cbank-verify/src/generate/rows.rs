//! Neighbouring loads and stores, which ptxas merges if it knows their pointer to be aligned.

use super::body::{Body, emit};

/// The input has this many words after those of the threads, so that every row lies inside it.
pub(super) const SPARE_WORDS: u32 = 512;

impl Body<'_> {
    /// A setting decides where the rows start, and so whether they are aligned.
    pub fn read_row(&mut self) {
        let (element, bytes) = self.rng.pick(&[
            ("unsigned char", 1),
            ("short", 2),
            ("unsigned", 4),
            ("unsigned", 4),
            ("float", 4),
            ("long long", 8),
        ]);
        let (row, lane) = (self.fresh_name("r"), self.rng.pick(&["x", "gid", "h"]));
        let scale = self.rng.pick(&[1, 2, 16 / bytes]);
        let pitch = format!("{} * {scale}", self.bounded_setting(0, 8));
        let start = match self.rng.below(3) {
            0 => self.bounded_setting(0, 4),
            _ => self.rng.pick(&[0, 0, 1, 2]).to_string(),
        };
        emit!(
            self,
            "const {element}* {row} = (const {element}*)in + ({lane} & 3) * {pitch} + {start};"
        );
        if self.rng.one_in(2) {
            let indices = Vec::from_iter((0..6).filter(|_| !self.rng.one_in(5)));
            for index in indices {
                emit!(self, "h = settle(h, {row}[{index}]);");
            }
            return;
        }
        let (i, count) = (self.fresh_name("i"), self.bounded_setting(0, 44));
        self.unroll_pragma();
        emit!(
            self,
            "for (int {i} = 0; {i} < {count}; ++{i}) h = settle(h, {row}[{i}]);"
        );
    }

    /// The thread's own output serves as scratch memory.
    pub fn write_row(&mut self) {
        let (row, i) = (self.fresh_name("r"), self.fresh_name("i"));
        let (element, most) = self.rng.pick(&[("unsigned", 4), ("unsigned short", 8)]);
        let (first, end) = (self.bounded_setting(0, 2), self.bounded_setting(2, most));
        emit!(self, "{element}* {row} = ({element}*)(out + gid);");
        emit!(
            self,
            "for (int {i} = {first}; {i} < {end}; ++{i}) {row}[{i}] = h >> {i};"
        );
        emit!(
            self,
            "h = mix(h, (unsigned)((volatile {element}*){row})[x % {most}]);"
        );
    }
}
