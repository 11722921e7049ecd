//! Says a test's panic again after its cluster's logs, for those who see only the output's end.

use std::{cell::RefCell, panic, sync::Once};

thread_local!(static LAST: RefCell<String> = RefCell::default());

pub(crate) fn remember() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            LAST.set(panic.to_string());
            print(panic);
        }));
    });
}

pub(crate) fn repeat() {
    LAST.with_borrow(|panic| eprintln!("---- the test {panic}"));
}
