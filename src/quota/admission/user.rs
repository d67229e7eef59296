//! The annotation `poolgate.dev/user`: `/mutate` writes it, and `/validate` sees that it has stayed.
//!
//! A root is charged to its own record. What it owns gets a copy, which counts once the owner has gone.
//!
//! Invariant: only a delegate or a controller gives an object another user than themselves, and no update changes a
//! record but to that of the object's owner.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::scope::quotas_of;
use crate::{
    framework::{Context, Error, Phase, Purpose},
    json::{Object, Path, clip},
    objects::{Kind, USER_ANNOTATION},
    quota::{
        inventory::{Id, is_same_uid},
        resource::{Coverage, QuotaSnapshot},
        state::Quotas,
    },
    store::Cache,
};

const STATEFUL_SET_CONTROLLERS: [&str; 2] =
    ["system:serviceaccount:kube-system:statefulset-controller", "system:kube-controller-manager"];
/// For the watch to bring a StatefulSet.
const FOR_STATEFUL_SETS: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(10);

/// The record that an object should have.
struct Due {
    user: Option<Arc<str>>,
    /// Whether it comes from an owner, which may have changed hands between the two phases.
    is_copy: bool,
}

/// An owner that exists.
#[derive(Clone)]
struct Parent {
    id: Id,
    kind: Kind,
    user: Option<Arc<str>>,
    /// Whether the object is charged with it. A CronJob's Job is not, and has a record of its own.
    is_charged: bool,
}

/// Whether any quota has `perUser`.
pub(crate) fn records_users(cache: &Cache) -> bool {
    cache.list(Kind::QUOTA, None).iter().any(|quota| QuotaSnapshot::of(quota).spec.per_user.is_some())
}

pub(super) async fn record(cx: &mut Context<'_>, object: &mut Object, old: Option<&Object>) -> Result<(), Error> {
    let path = Path::from("metadata.annotations").key(USER_ANNOTATION);
    match due(cx, object, old).await? {
        Some(Due { user: Some(user), .. }) => drop(object.set(path, &*user)),
        Some(Due { user: None, .. }) => drop(object.remove(path)),
        None => {}
    }
    Ok(())
}

pub(super) async fn check(cx: &mut Context<'_>, object: &Object, old: Option<&Object>) -> Result<(), Error> {
    let given = object.annotation(USER_ANNOTATION);
    let is_unchanged = |old: &Object| {
        given == old.annotation(USER_ANNOTATION)
            && ["labels", "ownerReferences"]
                .iter()
                .all(|field| object.metadata().get(field) == old.metadata().get(field))
    };
    // What poolgate asks itself has no user.
    let is_sent = matches!(cx.call.purpose, Purpose::Admit | Purpose::DryRun) && !cx.user().username.is_empty();
    if !is_sent || !cx.is_enforced || old.is_some_and(is_unchanged) {
        return Ok(());
    }
    match due(cx, object, old).await? {
        Some(Due { user, is_copy: false }) if given != user.as_deref() => Err(Error::internal(format!(
            "{USER_ANNOTATION} has not been recorded, or another webhook has changed it; try again"
        ))),
        _ => Ok(()),
    }
}

/// `None` where no quota asks for a record.
async fn due(cx: &mut Context<'_>, object: &Object, old: Option<&Object>) -> Result<Option<Due>, Error> {
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| object.view().get(field).text());
    let id = Id::of_reference(cx.namespace(), api_version, kind, object.meta("name"));
    let cache = cx.handle().cache();
    if cache.len(Kind::QUOTA) == 0 || !Quotas::of(cache).lock().inventory.kinds.has_user(id.kind_key()) {
        return Ok(None);
    }
    let Some(quotas) = quotas_of(cx).await? else { return Ok(None) };
    let requester = cx.user().username.as_str();
    let is_delegate = {
        let state = quotas.lock();
        // With no selector, only the global families are sent to get a record where the namespace is not in scope.
        let is_sent = |coverage| {
            coverage == Coverage::Whole || cx.phase() == Phase::Mutate || state.inventory.kinds.is_global(id.kind_key())
        };
        let asking = state.directory.quotas_of(cx.namespace()).filter(|(quota, coverage)| {
            is_sent(*coverage) && state.inventory.kinds.is_recorded_for(quota, id.kind_key())
        });
        let asking = asking.filter_map(|(quota, _)| quota.spec.per_user.as_ref());
        asking.map(|own| own.delegates.iter().any(|delegate| delegate == requester)).min()
    };
    let Some(is_delegate) = is_delegate else { return Ok(None) };
    if old.is_none() {
        await_stateful_set(cx, &quotas, &id, object).await?;
    }
    let given = object.annotation(USER_ANNOTATION);
    let parent = parent_of(cx, &quotas, &id, object).await?;
    if parent.is_none() && old.is_none() {
        check_needs_no_owner(cx, &quotas, &id, object)?;
    }
    let earlier = match old {
        Some(old) if parent.is_none() || old.controller() != object.controller() || old.labels() != object.labels() => {
            parent_of(cx, &quotas, &id, old).await?
        }
        Some(_) => parent.clone(),
        None => None,
    };
    let earlier = earlier.filter(|own| own.is_charged).map(|own| (own.id, own.user));

    let due = match (parent, old) {
        (Some(parent), _) if parent.is_charged => {
            if !is_delegate && earlier.is_none_or(|(id, _)| id != parent.id) && !may_join(cx, &parent).await? {
                return Err(not_yours(&parent));
            }
            Due { user: parent.user, is_copy: true }
        }
        (Some(parent), None) if is_delegate || may_join(cx, &parent).await? => {
            // Only a pod can change hands, with its Sandbox.
            Due { is_copy: parent.kind == Kind::POD, user: parent.user }
        }
        // An orphan stays with the user of its last owner.
        (_, Some(old)) => {
            let user = earlier.map_or_else(|| old.annotation(USER_ANNOTATION).map(Arc::from), |(_, user)| user);
            Due { user, is_copy: false }
        }
        (_, None) if is_delegate => Due { user: given.map(Arc::from), is_copy: false },
        (_, None) => Due { user: Some(requester.into()), is_copy: false },
    };
    // A controller copies whatever annotations a template has, so its new objects are put right and not refused.
    let is_forged = given.is_some()
        && given != due.user.as_deref()
        && old.map_or(!due.is_copy && object.controller().is_none(), |old| given != old.annotation(USER_ANNOTATION));
    if is_forged {
        let rule =
            if old.is_some() { "cannot be changed" } else { "may be set only by a delegate of the SandboxQuota" };
        return Err(Error::invalid_spec(format!("the annotation {USER_ANNOTATION} {rule}; leave it out")));
    }
    Ok(Some(due))
}

/// Anyone can name an owner, and would then be charged to its user.
async fn may_join(cx: &Context<'_>, parent: &Parent) -> Result<bool, Error> {
    Ok(parent.user.as_deref() == Some(&cx.user().username)
        || cx.handle().is_controller_of(cx.user(), parent.kind, cx.namespace()).await?)
}

fn not_yours(Parent { id, kind, .. }: &Parent) -> Error {
    Error::invalid_spec(format!(
        "it would belong to {kind} {}, which is not yours. Only its user, its controller or a delegate of the \
         SandboxQuota may add to it",
        clip(id.name(), 253)
    ))
}

async fn parent_of(cx: &Context<'_>, quotas: &Quotas, child: &Id, object: &Object) -> Result<Option<Parent>, Error> {
    let (id, uid, kind, is_charged) = {
        let inventory = &quotas.lock().inventory;
        let Some((id, uid)) = inventory.parent_of_object(child, object) else { return Ok(None) };
        let kinds = &inventory.kinds;
        let Some(kind) = kinds.served(id.kind_key()).filter(|_| kinds.has_user(id.kind_key())) else { return Ok(None) };
        let is_charged = kinds.is_charged_with(child.kind_key(), id.kind_key());
        if let Some(known) = inventory.get(&id).filter(|known| is_same_uid(known.uid(), &uid)) {
            return Ok(Some(Parent { id, kind, user: known.user(), is_charged }));
        }
        (id, uid, kind, is_charged)
    };
    let live = cx.handle().fetch(kind, id.namespace(), id.name()).await?.filter(|live| is_same_uid(live.uid(), &uid));
    let user = live.map(|live| live.unparsed().annotation(USER_ANNOTATION).map(Arc::from));
    Ok(user.map(|user| Parent { id, kind, user, is_charged }))
}

/// What a controller makes for an owner that has just been deleted would be charged to that controller.
fn check_needs_no_owner(cx: &Context<'_>, quotas: &Quotas, id: &Id, object: &Object) -> Result<(), Error> {
    let inventory = &quotas.lock().inventory;
    let named =
        inventory.parent_of_object(id, object).filter(|(_, uid)| !uid.is_empty() && cx.handle().backend().is_some());
    match named.filter(|(owner, _)| {
        inventory.kinds.served(owner.kind_key()).is_some() && inventory.kinds.has_user(owner.kind_key())
    }) {
        Some((owner, _)) => Err(Error::invalid_spec(format!(
            "its owner, the {} {}, does not exist, so it has no user to be charged to",
            owner.kind(),
            clip(owner.name(), 253)
        ))),
        None => Ok(()),
    }
}

/// Its controller makes volumes that name no owner, so there is nothing to read live.
async fn await_stateful_set(cx: &Context<'_>, quotas: &Quotas, id: &Id, object: &Object) -> Result<(), Error> {
    if id.kind() != Kind::VOLUME_CLAIM.name || !STATEFUL_SET_CONTROLLERS.contains(&cx.user().username.as_str()) {
        return Ok(());
    }
    let is_missing = || {
        let inventory = &quotas.lock().inventory;
        inventory.kinds.known("StatefulSet.apps").is_some() && inventory.parent_of_object(id, object).is_none()
    };
    let end = Instant::now() + FOR_STATEFUL_SETS;
    while is_missing() {
        if Instant::now() > end {
            return Err(Error::internal("its StatefulSet has not been seen, so it has no user yet; try again"));
        }
        sleep(TICK).await;
    }
    Ok(())
}
