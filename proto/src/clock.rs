//! The clocks that the programs read, and hand to `core` as values.

use std::time::Duration;

use fencepost_core::time::{Mono, Now};
use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

/// Unlike `Instant`, the boot clock runs on while the machine is suspended, so no lease outlives a suspend.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

pub fn mono() -> Mono {
    Mono::from_boot(Duration::try_from(clock_gettime(CLOCK)).unwrap_or_default())
}

pub fn now() -> Now {
    Now { mono: mono(), wall: Timestamp::now() }
}
