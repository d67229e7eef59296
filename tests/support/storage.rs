//! Puts a test's control plane back as it was, by way of its etcd. That takes a hundredth of the time of a new start.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{Http, equal, eventually, items, text};

/// What the control plane keeps for itself, and may write at any time.
const ITS_OWN: [&str; 5] = [
    "/registry/leases/kube-",
    "/registry/serviceaccounts/kube-",
    "/registry/configmaps/kube-",
    "/registry/configmaps/default/kube-root-ca.crt",
    "/registry/ranges/",
];
const NAMESPACES: &str = "/registry/namespaces/";

pub struct Snapshot {
    etcd: String,
    objects: BTreeMap<String, Value>,
}

impl Snapshot {
    /// `scripts/cluster` gives etcd the port after the API server's.
    pub fn take(api_server: &str) -> Self {
        let port: u16 = api_server.rsplit(':').next().unwrap().parse().unwrap();
        let mut snapshot = Self { etcd: format!("http://127.0.0.1:{}/v3/kv", port + 1), objects: BTreeMap::new() };
        snapshot.objects = snapshot.list(&Http::unverified(), false);
        snapshot
    }

    /// Deletes every object that is new, and gives the old namespaces their labels back.
    pub fn restore(&self) {
        let http = Http::unverified();
        // A controller may still be making objects.
        eventually(|| {
            let mut new = self.list(&http, true);
            new.retain(|key, _| !self.objects.contains_key(key) && !ITS_OWN.iter().any(|own| key.starts_with(own)));
            new.values().for_each(|stored| drop(self.call(&http, "deleterange", json!({"key": stored["key"]}))));
            equal(Vec::from_iter(new.into_keys()), [] as [&str; 0])
        });
        for (_, stored) in self.objects.iter().filter(|(key, _)| key.starts_with(NAMESPACES)) {
            self.call(&http, "put", json!({"key": stored["key"], "value": stored["value"]}));
        }
    }

    fn list(&self, http: &Http, keys_only: bool) -> BTreeMap<String, Value> {
        let [key, range_end] = ["/registry/", "/registry0"].map(|key| STANDARD.encode(key));
        let found = self.call(http, "range", json!({"key": key, "range_end": range_end, "keys_only": keys_only}));
        let key = |stored: &Value| String::from_utf8(STANDARD.decode(text(&stored["key"])).unwrap()).unwrap();
        items(&found["kvs"]).iter().map(|stored| (key(stored), stored.clone())).collect()
    }

    fn call(&self, http: &Http, method: &str, request: Value) -> Value {
        let reply = http.send("POST", &format!("{}/{method}", self.etcd), &[], request.to_string().as_bytes()).unwrap();
        assert_eq!(reply.code, 200, "{}", reply.body);
        reply.json()
    }
}
