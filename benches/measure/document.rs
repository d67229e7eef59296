//! What a parsed pod weighs, as a flat document and as a `serde_json::Value`.

use futures::FutureExt;
use poolgate::{Handle, Kind};
use serde_json::Value;

use crate::{sample, support::memory};

const COPIES: usize = 10_000;
/// The cache keeps only a summary of a Pod, and the text of any other kind.
const KEPT_WHOLE: Kind = Kind::new("v1", "WholePod", "wholepods");

pub fn weigh() {
    let mut pod = sample::ordinary()["request"]["object"].take();
    pod["kind"] = "WholePod".into();
    pod["metadata"]["name"] = "sample".into();
    pod["metadata"]["namespace"] = "default".into();
    // The parser skips these, so the `Value` must not be charged for them.
    pod["metadata"].as_object_mut().unwrap().remove("managedFields");
    let text = pod.to_string();
    let handle = Handle::with_objects([pod]).unwrap();

    let (flat, _documents) = bytes_each(|| {
        let object = handle.get(KEPT_WHOLE, "default", "sample").now_or_never().unwrap().unwrap().unwrap();
        assert_eq!(object.name(), Some("sample"));
        object
    });
    let (tree, _trees) = bytes_each(|| serde_json::from_str::<Value>(&text).unwrap());
    println!("a pod of {} bytes: flat {flat:.0} bytes, Value {tree:.0} bytes, ratio {:.2}", text.len(), flat / tree);
}

/// The copies are returned, so that the next measurement cannot reuse their memory.
fn bytes_each<T>(parse: impl Fn() -> T) -> (f64, Vec<T>) {
    let rss = || memory(&[std::process::id()], "VmRSS") * 1024.0 * 1024.0;
    let before = rss();
    let copies: Vec<_> = (0..COPIES).map(|_| parse()).collect();
    ((rss() - before) / COPIES as f64, copies)
}
