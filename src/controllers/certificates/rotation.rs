//! When to renew what. Both certificates are renewed at half their lifetime.
//!
//! A CA is replaced in steps: trust both, wait, switch the leaf, wait, drop the old one. So whichever
//! of two neighbouring states a replica and an API server are in, they can talk. All state is in
//! the Secret, so a new leader goes on where the last one stopped.

use std::time::Duration;

use crate::pki::{Identity, Pair, PkiError};

const MAX_OVERLAP: i64 = 600;

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub hosts: Vec<String>,
    pub ca_lifetime: Duration,
    pub leaf_lifetime: Duration,
}

impl Policy {
    fn lifetimes(&self) -> (i64, i64) {
        // A century keeps every date within what a certificate can hold.
        let seconds = |lifetime: Duration| lifetime.as_secs().min(100 * 365 * 24 * 3600) as i64;
        (seconds(self.ca_lifetime), seconds(self.leaf_lifetime))
    }

    fn overlap(&self) -> i64 {
        (self.lifetimes().0 / 10).clamp(1, MAX_OVERLAP)
    }
}

/// What is absent is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Material {
    pub leaf: Pair,
    pub signer: Pair,
    pub next: Pair,
    pub previous: String,
    /// Since when `next` has been trusted, or `previous` unused.
    pub since: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// There is no CA to go on from.
    Start,
    RenewLeaf,
    AddNext,
    /// Only once the webhook configurations hold the next CA.
    NoteTrusted,
    Switch,
    DropPrevious,
}

impl Material {
    pub fn bundle(&self) -> String {
        [self.signer.certificate.as_str(), &self.next.certificate, &self.previous].concat()
    }

    pub fn identity(&self, now: i64) -> Result<Identity, PkiError> {
        if self.leaf.issuer() != self.signer.issuer() {
            return Err(PkiError::Certificate);
        }
        Identity::new(&self.leaf, &self.bundle(), now)
    }

    pub fn next_step(&self, policy: &Policy, now: i64) -> Option<Step> {
        let (ca_lifetime, leaf_lifetime) = policy.lifetimes();
        let expiry = |ca: &Pair| Identity::new(ca, &ca.certificate, now).ok().map(|checked| checked.expires);
        let has_next = expiry(&self.next).is_some();
        let Some(ca_expires) = expiry(&self.signer) else {
            return Some(if has_next { Step::Switch } else { Step::Start });
        };
        let Some(leaf) = self.identity(now).ok().filter(|leaf| policy.hosts.iter().all(|host| leaf.covers(host)))
        else {
            return Some(Step::RenewLeaf);
        };
        // A certificate that outlasts its lifetime was made before the flag was lowered.
        let is_due =
            |expires: i64, lifetime: i64| expires - now <= lifetime / 2 || expires - now > lifetime + MAX_OVERLAP;
        let has_waited = self.since.is_none_or(|since| now - since > policy.overlap());
        if is_due(leaf.expires, leaf_lifetime) && leaf.expires != ca_expires.min(now + leaf_lifetime) {
            Some(Step::RenewLeaf)
        } else if has_next {
            if self.since.is_none() { Some(Step::NoteTrusted) } else { has_waited.then_some(Step::Switch) }
        } else if !self.previous.is_empty() {
            has_waited.then_some(Step::DropPrevious)
        } else {
            is_due(ca_expires, ca_lifetime).then_some(Step::AddNext)
        }
    }

    pub fn after(self, step: Step, policy: &Policy, now: i64) -> Result<Self, PkiError> {
        let (ca_lifetime, leaf_lifetime) = policy.lifetimes();
        let authority = || Pair::authority("poolgate CA", now, now + ca_lifetime);
        let leaf = |signer: &Pair| signer.issue(&policy.hosts, now, now + leaf_lifetime);
        Ok(match step {
            Step::Start => {
                let signer = authority()?;
                Self { leaf: leaf(&signer)?, signer, ..Self::default() }
            }
            Step::RenewLeaf => Self { leaf: leaf(&self.signer)?, ..self },
            Step::AddNext => Self { next: authority()?, since: None, ..self },
            Step::NoteTrusted => Self { since: Some(now), ..self },
            Step::Switch => Self {
                leaf: leaf(&self.next)?,
                signer: self.next,
                next: Pair::default(),
                previous: self.signer.certificate,
                since: Some(now),
            },
            Step::DropPrevious => Self { previous: String::new(), since: None, ..self },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1_800_000_000;

    fn policy() -> Policy {
        Policy {
            hosts: vec!["localhost".into()],
            ca_lifetime: Duration::from_secs(100),
            leaf_lifetime: Duration::from_secs(30),
        }
    }

    fn fresh() -> Material {
        Material::default().after(Step::Start, &policy(), START).unwrap()
    }

    #[test]
    fn a_replica_and_an_api_server_that_lag_can_always_talk() {
        let mut history = vec![fresh()];
        for now in START + 1..START + 200 {
            let mut material = history[history.len() - 1].clone();
            if let Some(step) = material.next_step(&policy(), now) {
                assert_ne!(step, Step::Start);
                material = material.after(step, &policy(), now).unwrap();
            }
            for earlier in history.iter().rev().take(10) {
                assert!(
                    earlier.bundle().contains(&material.signer.certificate)
                        && material.bundle().contains(&earlier.signer.certificate)
                );
                assert!(earlier.identity(now).is_ok());
            }
            history.push(material);
        }
        history.dedup_by_key(|material| material.signer.certificate.clone());
        assert_eq!(history.len(), 4);
    }

    #[test]
    fn an_expired_ca_starts_over_and_a_wrong_key_renews_only_the_leaf() {
        assert_eq!(fresh().next_step(&policy(), START + 1), None);
        assert_eq!(fresh().next_step(&policy(), START + 100), Some(Step::Start));
        let mut corrupt = fresh();
        corrupt.leaf.key = fresh().leaf.key;
        assert_eq!(corrupt.next_step(&policy(), START + 1), Some(Step::RenewLeaf));
    }
}
