//! How many cluster tests run at once. A test waits until its share of the machine is free, and keeps it to its end.
//!
//! A small share may overtake a large one, so the large ones run last, and no test stands still to make room for them.

use std::cell::OnceCell;

use parking_lot::{Condvar, Mutex};

static FREE: Mutex<u8> = Mutex::new(Share::Whole as u8);
static RETURNED: Condvar = Condvar::new();

thread_local! {
    /// Each test has a thread of its own.
    static HELD: OnceCell<Held> = const { OnceCell::new() };
}

#[derive(Clone, Copy)]
pub enum Share {
    /// What a test takes with its first cluster, unless it has asked for more.
    Ordinary = 2,
    /// For many cases at once, on several replicas.
    Half = 5,
    /// For calls that would outlast their timeouts if other tests had the cores, such as a burst of hundreds.
    Whole = 10,
}

struct Held(Share);

/// Only a test's first call counts, so make it before taking a cluster.
pub fn take_machine(share: Share) {
    let wait = || {
        let mut free = FREE.lock();
        RETURNED.wait_while(&mut free, |free| *free < share as u8);
        *free -= share as u8;
        Held(share)
    };
    HELD.with(|held| _ = held.get_or_init(wait));
}

impl Drop for Held {
    fn drop(&mut self) {
        *FREE.lock() += self.0 as u8;
        RETURNED.notify_all();
    }
}
