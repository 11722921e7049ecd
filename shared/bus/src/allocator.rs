//! Settings for glibc's `malloc`, so that a service does not keep the memory that files pass through.
//!
//! They hold for the whole process. With another C library they do nothing.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// The shortest and the longest pause between trims. A process may be suspended during one.
const TRIM_EVERY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
/// A trim locks the heap, so the pause is this many times as long as the trim was.
const PAUSE_PER_TRIM: u32 = 200;

/// Gives a piece's buffer back to the system as soon as it is freed.
///
/// glibc starts out so, but raises its threshold to the largest buffer that was ever freed. Pieces
/// then come from the heap, where one small allocation above them keeps them all resident.
pub fn return_large_buffers() {
    #[cfg(target_env = "gnu")]
    set(libc::M_MMAP_THRESHOLD, crate::PIECE_BYTES as i32 / 2);
}

/// Lets threads share one heap. Call it before there are any.
///
/// Otherwise each gets its own, up to eight for each core, and each heap keeps what it once needed.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    set(libc::M_ARENA_MAX, 1);
}

/// Gives back what a burst has left free within the heap, for as long as it is polled.
///
/// By itself glibc gives back only the heap's end.
pub async fn return_free_pages() {
    loop {
        let began = Instant::now();
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes no pointer, and touches only memory that is free.
        unsafe {
            libc::malloc_trim(0)
        };
        sleep((began.elapsed() * PAUSE_PER_TRIM).clamp(TRIM_EVERY.0, TRIM_EVERY.1)).await;
    }
}

#[cfg(target_env = "gnu")]
fn set(parameter: i32, value: i32) {
    // SAFETY: it takes no pointer, and changes only where later allocations are placed.
    unsafe { libc::mallopt(parameter, value) };
}
