//! The entry points for libFuzzer. It supplies `main`, and the environment names the target.

#![no_main]
#![allow(unsafe_code, reason = "libFuzzer calls C functions")]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, process, slice};

use fencepost_fuzz::{TARGETS, Target};

/// With no target named, this lists them and exits. Otherwise it puts the target's examples in the corpus.
static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let Some(target) = TARGETS.iter().find(|target| target.name == name) else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(0);
    };
    if let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) {
        for (number, example) in (target.examples)().iter().enumerate() {
            fs::write(corpus.join(format!("example-{number}")), example).expect("writing to the corpus");
        }
    }
    target
});

#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerInitialize() -> i32 {
    LazyLock::force(&TARGET);
    0
}

/// A panic cannot leave a C function, so it aborts, and libFuzzer saves the input.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: libFuzzer passes an allocation of `size` bytes, which outlives the call.
    (TARGET.check)(unsafe { slice::from_raw_parts(data, size) });
    0
}
