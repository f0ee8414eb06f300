//! Where a thread's time goes. One thread does all the work on a module.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// For each activity, how often it was done and how long that took.
#[derive(Default)]
pub(crate) struct Times(BTreeMap<&'static str, (u32, Duration)>);

thread_local! {
    static TIMES: RefCell<Times> = RefCell::default();
}

/// Does the work, and books its time under this activity.
pub(crate) fn time<T>(activity: &'static str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    TIMES.with_borrow_mut(|times| times.book(activity, (1, start.elapsed())));
    result
}

impl Times {
    /// What this thread has booked since the last call.
    pub fn take() -> Self {
        TIMES.take()
    }

    pub fn add(&mut self, other: Self) {
        for (activity, spent) in other.0 {
            self.book(activity, spent);
        }
    }

    fn book(&mut self, activity: &'static str, (count, time): (u32, Duration)) {
        let total = self.0.entry(activity).or_default();
        *total = (total.0 + count, total.1 + time);
    }

    pub fn summary(&self) -> String {
        let part = |(activity, (count, time)): (_, &(u32, Duration))| {
            format!("{count} {activity} in {:.1} s", time.as_secs_f64())
        };
        let parts = Vec::from_iter(self.0.iter().map(part));
        format!("over all threads: {}", parts.join(", "))
    }
}
