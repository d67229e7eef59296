//! Notices that files have changed. They are polled, since file events miss the kubelet's symlink swap.

use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(400);

/// Waits until `read` gives something other than `known`, and gives it twice: the first half of a
/// config is often a valid, weaker one, and so is that of a bundle of certificates.
pub(crate) async fn changed<T: PartialEq>(known: &T, read: impl Fn() -> T) -> T {
    let mut last = None;
    loop {
        tokio::time::sleep(PERIOD).await;
        match read() {
            now if now != *known && last.as_ref() == Some(&now) => return now,
            now => last = Some(now),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    #[tokio::test(start_paused = true)]
    async fn a_file_that_is_still_being_written_is_not_taken() {
        let reads = RefCell::new(["old", "old", "", "n", "old", "n", "new", "new"].into_iter());
        assert_eq!(super::changed(&"old", || reads.borrow_mut().next().unwrap()).await, "new");
    }
}
