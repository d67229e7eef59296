//! The quotas that are over their limits, as after an outage or a cut.

use super::resource::QuotaSnapshot;
use crate::{
    framework::{Error, Handle},
    objects::Kind,
};

/// A line for each limit that is passed. With a `namespace`, only the quotas that cover it count.
pub(crate) async fn excesses(handle: &Handle, namespace: Option<&str>) -> Result<Vec<String>, Error> {
    let mut lines = Vec::new();
    for quota in handle.cache().list(Kind::QUOTA, None).iter().map(|stored| QuotaSnapshot::of(stored)) {
        if let Some(namespace) = namespace
            && quota.coverage(namespace, Some(&handle.namespace_labels(namespace).await?)).is_none()
        {
            continue;
        }
        for (key, hard) in quota.limits.iter() {
            let used = quota.status.used.amount(key);
            if used > hard {
                lines.push(format!("SandboxQuota {} is over its limit, {key}: {used} of {hard} used", quota.name));
            }
        }
    }
    Ok(lines)
}
