//! Tells a controller from a tenant who has only named an owner.
//!
//! A controller may update the status or the finalizers of what it serves. The roles `edit` and `admin` may not.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{objects::Kind, review::User};

/// How long a yes is remembered. A no is a refusal, which is rare.
const REMEMBERED: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct ControllerRights(Mutex<HashMap<(String, Kind, String), Instant>>);

impl ControllerRights {
    pub async fn has(&self, client: &Client, user: &User, kind: Kind, namespace: &str) -> kube::Result<bool> {
        let key = (user.username.clone(), kind, namespace.to_owned());
        if is_of_control_plane(user) || self.0.lock().get(&key).is_some_and(|asked| asked.elapsed() < REMEMBERED) {
            return Ok(true);
        }
        for subresource in ["status", "finalizers"] {
            if may_update(client, user, kind, subresource, namespace).await? {
                let mut known = self.0.lock();
                known.retain(|_, asked| asked.elapsed() < REMEMBERED);
                known.insert(key, Instant::now());
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn is_of_control_plane(User { username, .. }: &User) -> bool {
    username.starts_with("system:serviceaccount:kube-system:")
        || matches!(username.as_str(), "system:kube-controller-manager" | "system:kube-scheduler")
}

async fn may_update(
    client: &Client,
    user: &User,
    kind: Kind,
    subresource: &str,
    namespace: &str,
) -> kube::Result<bool> {
    let attributes = ResourceAttributes {
        verb: Some("update".into()),
        group: Some(kind.group().into()),
        resource: Some(kind.plural.into()),
        subresource: Some(subresource.into()),
        namespace: Some(namespace.into()),
        ..ResourceAttributes::default()
    };
    let spec = SubjectAccessReviewSpec {
        user: Some(user.username.clone()),
        groups: Some(user.groups.clone()),
        resource_attributes: Some(attributes),
        ..SubjectAccessReviewSpec::default()
    };
    let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
    let answer = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
