//! The memory that the system cannot take back from a process. Linux records no peak of it.

use std::time::Duration;

use crate::meter::anonymous_bytes;
use crate::sampler::Sampler;

const INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Peak(Sampler<u64>);

impl Peak {
    pub(crate) fn of(pid: u32) -> Self {
        Self(Sampler::start(INTERVAL, move || anonymous_bytes(pid)))
    }

    pub(crate) fn finish(self) -> u64 {
        self.0.finish().into_iter().max().unwrap()
    }
}
