//! A SandboxEnv is judged by its members, and a SandboxTemplate by the members that it would change.

use std::collections::HashMap;

use async_trait::async_trait;

use super::{
    pool::Operator,
    render::{ENV, REFERENCE, Rendering, TEMPLATE, Written},
};
use crate::{
    json::{Json, Object, Path, quote},
    objects::Pool,
    workloads::{
        kind::{Controller, same_fields},
        members::{Member, Members},
        planned::PlannedPod,
        reader::{Reader, Unresolved, title},
    },
};

pub(super) struct Env;

#[async_trait]
impl Controller for Env {
    fn pods(&self, _: &Pool, _: &str) -> Vec<PlannedPod> {
        Vec::new()
    }

    fn same_pods(&self, env: &Pool, other: &Pool) -> bool {
        env.spec_view() == other.spec_view()
    }

    fn has_references(&self) -> bool {
        true
    }

    async fn members(&self, reader: Reader<'_>, env: &Pool, old: Option<&Pool>) -> Members {
        let field = Path::from(REFERENCE);
        let templates = Reader { namespace: "", ..reader };
        let mut warnings = Vec::new();
        let template = match template_of(templates, env).await {
            Ok(template) => template,
            Err(unresolved) => {
                warnings.push(unresolved.to_string());
                None
            }
        };
        if let Some(template) = &template
            && !has_own_template(template.view())
        {
            let title = title(TEMPLATE, template.meta("name"));
            warnings.push(Unresolved::Empty { field: field.clone(), title }.to_string());
        }
        let mut before = None;
        if let Some(old) = old {
            let template = if old.at(&field) == env.at(&field) {
                template.clone()
            } else {
                template_of(templates, old).await.ok().flatten()
            };
            before = Some(Version { env: Object::clone(old), template });
        }
        let after = Version { env: Object::clone(env), template };
        let change = Change { after, before, namespace: reader.namespace.to_owned(), written: Written::Env };
        let clusters = candidate_clusters(env).len();
        let frees_room = old.is_some_and(|old| shrinks_a_member(env, old));
        Members { list: Box::new(change.members()), clusters, frees_room, warnings }
    }
}

fn shrinks_a_member(env: &Pool, old: &Pool) -> bool {
    let replicas = |env: &Pool, member: &Path| env.at(member).get("spec").get("replicas").as_count();
    let now: HashMap<_, _> = places(env).into_iter().map(|(_, key, path)| (key, replicas(env, &path))).collect();
    places(old).iter().any(|(_, key, path)| now.get(key).copied().unwrap_or(0) < replicas(old, path))
}

/// `None` if it names none and needs none.
async fn template_of(templates: Reader<'_>, env: &Pool) -> Result<Option<Object>, Unresolved> {
    let field = Path::from(REFERENCE);
    let name = env.at(&field).text();
    if name.is_empty() && places(env).iter().all(|(_, _, member)| has_own_template(env.at(member))) {
        return Ok(None);
    }
    templates.follow(&field, &[TEMPLATE], name).await.map(Some)
}

pub(super) struct Template;

#[async_trait]
impl Controller for Template {
    fn pods(&self, template: &Pool, namespace: &str) -> Vec<PlannedPod> {
        Operator.pods(template, namespace)
    }

    fn same_pods(&self, template: &Pool, other: &Pool) -> bool {
        same_fields(template, other, &["template", "idleImage"])
    }

    fn has_references(&self) -> bool {
        true
    }

    async fn members(&self, reader: Reader<'_>, template: &Pool, old: Option<&Pool>) -> Members {
        let Ok(envs) = reader.list(ENV, "").await else {
            let warning = "the SandboxEnvs cannot be read, so those that use it are not judged; see poolgate's log";
            return Members { warnings: vec![warning.into()], ..Members::default() };
        };
        let template = Object::clone(template);
        let old = old.map(|old| Object::clone(old));
        let name = template.meta("name").to_owned();
        let envs = envs.into_iter().filter_map(|env| env.object().ok());
        let users = envs.filter(move |env| env.at(&REFERENCE.into()) == name.as_str());
        let members = users.flat_map(move |env| {
            let before = Some(Version { env: env.clone(), template: old.clone() });
            let namespace = env.namespace().to_owned();
            Change {
                after: Version { env, template: Some(template.clone()) },
                before,
                namespace,
                written: Written::Template,
            }
            .members()
        });
        Members { list: Box::new(members), ..Members::default() }
    }
}

/// An Env, and its template if that exists.
struct Version {
    env: Object,
    template: Option<Object>,
}

struct Change {
    after: Version,
    before: Option<Version>,
    namespace: String,
    written: Written,
}

/// A member may hold a whole pool, which the operator copies. It may then render it anew from the template.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    AsWritten,
    Rendered,
}

/// A member's cluster and name.
type MemberKey = (String, String);

impl Change {
    fn members(self) -> impl Iterator<Item = Member> + Send {
        let earlier: HashMap<_, _> =
            self.before.iter().flat_map(|before| places(&before.env)).map(|(_, key, path)| (key, path)).collect();
        let places = places(&self.after.env);
        places
            .into_iter()
            .flat_map(move |(cluster, key, path)| {
                [Form::AsWritten, Form::Rendered].map(|form| self.member(cluster, &path, earlier.get(&key), form))
            })
            .flatten()
    }

    fn member(&self, cluster: usize, path: &Path, earlier: Option<&Path>, form: Form) -> Option<Member> {
        let env = &self.after.env;
        let pool = self.render(&self.after, path, form)?;
        let before = self.before.as_ref().zip(earlier);
        let is_copy_first = form == Form::Rendered && has_own_template(env.at(path));
        let maximum = autoscaler_maximum(env, path).filter(|_| !is_copy_first);
        let name = quote(env.at(path).get("name"));
        let title = match self.written {
            Written::Env if is_copy_first => format!("member {name}, once it is rendered anew"),
            Written::Env => format!("member {name}"),
            Written::Template => format!("SandboxEnv {}/{}, member {name}", self.namespace, env.meta("name")),
        };
        let is_decisive = self.written == Written::Env && !is_copy_first;
        let known_maximum = before.and_then(|(version, path)| autoscaler_maximum(&version.env, path));
        Some(Member {
            title,
            pool,
            before: before.and_then(|(version, path)| self.render(version, path, form)),
            cluster: if is_decisive { Some(cluster) } else { None },
            maximum,
            is_maximum_new: maximum != known_maximum,
        })
    }

    /// `None` if the member never takes this form.
    fn render(&self, Version { env, template }: &Version, path: &Path, form: Form) -> Option<Pool> {
        let member = env.at(path);
        let rendering = || Rendering::of(env, path, &self.namespace, self.written);
        match form {
            Form::AsWritten if has_own_template(member) => Some(rendering().finish()),
            Form::AsWritten => None,
            Form::Rendered if has_own_template(member) && !updates_itself(env, member) => None,
            Form::Rendered => Some(rendering().with_template(template.as_ref()?).finish()),
        }
    }
}

fn has_own_template(member: Json<'_>) -> bool {
    !member.get("spec").get("template").is_null()
}

/// The setting nearest to the member decides.
fn updates_itself(env: &Object, member: Json<'_>) -> bool {
    let spec = env.view().get("spec");
    let settings = [member.get("config"), spec.get("overrides"), spec];
    settings.iter().find_map(|owner| owner.get("updateStrategy").get("autoUpdate").as_bool()).unwrap_or(true)
}

/// The operator's cluster ID is a flag of its own. We learn it only once it has written the status.
fn candidate_clusters(env: &Object) -> Vec<usize> {
    let local = env.view().get("status").get("clusters").items().find(|cluster| cluster.get("isLocal") == true);
    let clusters = env.view().get("spec").get("clusters").items().enumerate();
    let candidates =
        clusters.filter(|(_, cluster)| local.is_none_or(|local| local.get("clusterID") == cluster.get("clusterID")));
    candidates.map(|(index, _)| index).collect()
}

/// The members that may be for this cluster, each with the index of its cluster and its path.
fn places(env: &Object) -> Vec<(usize, MemberKey, Path)> {
    let mut places = Vec::new();
    for index in candidate_clusters(env) {
        let path = Path::from("spec.clusters").index(index);
        let cluster = env.at(&path);
        for (position, member) in cluster.get("members").items().enumerate() {
            let key = (quote(cluster.get("clusterID")), quote(member.get("name")));
            places.push((index, key, path.clone().key("members").index(position)));
        }
    }
    places
}

/// The lower of the member's own maximum and its group's, if that group is enabled.
fn autoscaler_maximum(env: &Object, member: &Path) -> Option<u32> {
    let config = env.at(member).get("config");
    let name = config.get("scalingGroup").as_str().unwrap_or("default");
    let mut groups = env.view().get("spec").get("autoscaling").get("groups").items();
    let group = groups.find(|group| group.get("name") == name && group.get("enabled") == true)?;
    let maxima = [group.get("maxReplicas"), config.get("maxReplicas")];
    maxima.into_iter().filter(|maximum| !maximum.is_null()).map(Json::as_count).min()
}
