//! The keys that the tokens of one webhook configuration are made from. They are kept in its annotations.
//!
//! When a call fails, the API server quotes its URL to the tenant. So a token opens only its own route, and the key
//! is replaced after a time, or soon after a call is known to have failed.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use ring::{error::Unspecified, hmac, rand};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use crate::json::{items, text};

pub(crate) const KEYS_ANNOTATION: &str = "poolgate.dev/path-keys";
/// Any replica sets this to the `since` of a key whose tokens a tenant may have seen.
pub(super) const EXPOSED_ANNOTATION: &str = "poolgate.dev/exposed-path-key";

/// How long a key that was replaced still counts. The API server gives up on a write after 34 s.
const GRACE: SignedDuration = SignedDuration::from_secs(40);
/// The API server rebuilds its clients for each new key, and a tenant can make calls fail at will.
const SHORTEST_LIFE: Duration = Duration::from_secs(10);
const TOKEN_BYTES: usize = 16;

/// It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, Default)]
pub(crate) struct PathKeys {
    /// The one in use comes first. Each was replaced at the `since` of the one before it.
    keys: Vec<Key>,
    is_exposed: bool,
    has_plain_paths: bool,
}

#[derive(Clone, Deserialize, Serialize)]
struct Key {
    /// `None` stands for paths with no token.
    secret: Option<String>,
    since: Timestamp,
}

impl PathKeys {
    /// `configuration` is null if there is none.
    pub fn of(configuration: &Value) -> Self {
        let annotations = &configuration["metadata"]["annotations"];
        let keys: Vec<Key> = serde_json::from_str(text(&annotations[KEYS_ANNOTATION])).unwrap_or_default();
        let is_exposed = keys.first().is_some_and(|key| annotations[EXPOSED_ANNOTATION] == key.since.to_string());
        let has_plain_paths = items(&configuration["webhooks"]).iter().any(|webhook| {
            let client = &webhook["clientConfig"];
            split_token(client["url"].as_str().unwrap_or(text(&client["service"]["path"]))).is_none()
        });
        Self { keys, is_exposed, has_plain_paths }
    }

    pub(super) fn has_plain_paths(&self) -> bool {
        self.has_plain_paths
    }

    /// The value of [`EXPOSED_ANNOTATION`] for the key in use, unless it has that already.
    pub(super) fn exposure(&self) -> Option<String> {
        self.keys.first().filter(|_| !self.is_exposed).map(|key| key.since.to_string())
    }

    /// How long the key in use may still be used. Zero if a new one is needed.
    pub fn time_left(&self, lifetime: Duration, now: Timestamp) -> Duration {
        let lifetime = if self.is_exposed { lifetime.min(SHORTEST_LIFE) } else { lifetime };
        match self.keys.first() {
            Some(Key { secret: Some(_), since }) if !self.has_plain_paths => {
                lifetime.saturating_sub(now.duration_since(*since).unsigned_abs())
            }
            _ => Duration::ZERO,
        }
    }

    /// With a new key in use, if one is due.
    pub fn renewed(self, lifetime: Duration, now: Timestamp) -> Result<Self, Unspecified> {
        if !self.time_left(lifetime, now).is_zero() {
            return Ok(self);
        }
        let secret: [u8; 32] = rand::generate(&rand::SystemRandom::new())?.expose();
        let mut keys = vec![Key { secret: Some(hex(&secret)), since: now }];
        keys.extend(self.has_plain_paths.then_some(Key { secret: None, since: now }));
        keys.extend(self.valid(now).cloned());
        Ok(Self { keys, ..Self::default() })
    }

    /// The value of [`KEYS_ANNOTATION`].
    pub fn annotation(&self) -> Option<String> {
        (!self.keys.is_empty()).then(|| json!(self.keys).to_string())
    }

    /// The path to register for a route.
    pub fn path(&self, route: &str) -> String {
        match self.keys.first().and_then(|key| key.secret.as_ref()) {
            Some(secret) => format!("{route}/{}", token(secret, route)),
            None => route.to_owned(),
        }
    }

    /// The route of a path that the API server may be calling.
    pub(super) fn route<'p>(&self, path: &'p str, now: Timestamp) -> Option<&'p str> {
        if let Some((route, given)) = split_token(path) {
            let mut secrets = self.valid(now).filter_map(|key| key.secret.as_ref());
            if secrets.any(|secret| token(secret, route).as_bytes().ct_eq(given.as_bytes()).into()) {
                return Some(route);
            }
        }
        (self.has_plain_paths || self.valid(now).any(|key| key.secret.is_none())).then_some(path)
    }

    fn valid(&self, now: Timestamp) -> impl Iterator<Item = &Key> {
        let replaced = self.keys.windows(2).filter(move |pair| now.duration_since(pair[0].since) < GRACE);
        self.keys.first().into_iter().chain(replaced.map(|pair| &pair[1]))
    }
}

fn token(secret: &str, route: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), route.as_bytes());
    hex(&tag.as_ref()[..TOKEN_BYTES])
}

fn split_token(path: &str) -> Option<(&str, &str)> {
    let is_token = |last: &str| last.len() == 2 * TOKEN_BYTES && last.bytes().all(|byte| byte.is_ascii_hexdigit());
    path.rsplit_once('/').filter(|(_, last)| is_token(last))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_secs(300);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn configuration(keys: &PathKeys) -> Value {
        let webhook = json!({"clientConfig": {"service": {"path": keys.path("/validate")}}});
        json!({"metadata": {"annotations": {KEYS_ANNOTATION: keys.annotation()}}, "webhooks": [webhook]})
    }

    /// As the leader writes them, and a replica reads them.
    fn renew(keys: &PathKeys, second: i64) -> PathKeys {
        PathKeys::of(&configuration(&keys.clone().renewed(LIFETIME, at(second)).unwrap()))
    }

    #[test]
    fn a_token_opens_its_own_route_until_a_while_after_its_key_is_replaced() {
        let first = renew(&PathKeys::of(&Value::Null), 0);
        let path = first.path("/validate");
        assert_eq!(first.route(&path, at(100_000)), Some("/validate"));
        for forged in ["/validate", &path.replace("/validate", "/mutate"), &format!("/validate/{}", "0".repeat(32))] {
            assert_eq!(first.route(forged, at(0)), None);
        }
        assert_eq!(renew(&first, 299).path("/validate"), path);

        let second = renew(&first, 300);
        assert_ne!(second.path("/validate"), path);
        assert_eq!([339, 340].map(|second_| second.route(&path, at(second_))), [Some("/validate"), None]);
        assert_eq!(renew(&second, 600).keys.len(), 2);
    }

    #[test]
    fn a_key_that_is_exposed_is_replaced_early_and_once() {
        let first = renew(&PathKeys::default(), 0);
        let exposed = |keys: &PathKeys| {
            let mut marked = configuration(keys);
            marked["metadata"]["annotations"][EXPOSED_ANNOTATION] = first.exposure().into();
            PathKeys::of(&marked)
        };
        assert_eq!(exposed(&first).time_left(LIFETIME, at(0)), SHORTEST_LIFE);
        let second = renew(&exposed(&first), 10);
        assert_eq!(exposed(&second).time_left(LIFETIME, at(10)), LIFETIME);
    }

    #[test]
    fn plain_paths_count_while_they_are_registered_and_for_a_while_after() {
        let plain = PathKeys::of(&configuration(&PathKeys::default()));
        assert_eq!(plain.route("/validate", at(0)), Some("/validate"));
        let keyed = renew(&plain, 0);
        assert_eq!([39, 40].map(|second| keyed.route("/validate", at(second))), [Some("/validate"), None]);
    }
}
