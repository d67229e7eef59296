//! What a real repository holds.

use std::fs;

use super::*;

const PRIVILEGED: &str = "[privileged]";

#[test]
fn a_typed_list_a_repeated_key_overlays_and_comments_are_read_as_kubectl_reads_them() {
    assert_verdicts(&on_fixtures("check -o json pod-list.json"), &[PRIVILEGED]);

    let ran = on_fixtures("check -o json duplicate-key.yaml");
    assert_verdicts(&ran, &[PRIVILEGED]);
    holds(text(&ran.json()["results"][0]["warnings"][0]), "line 7: the key \"app\" is given twice").unwrap();
    assert_eq!(ran.code, Some(1));

    holds(on_fixtures("check overlays").ok(), "1 admitted, 0 denied, 0 unusable, 2 skipped").unwrap();
    holds(on_fixtures("check comments-only.yaml").ok(), "0 admitted, 0 denied, 0 unusable").unwrap();
}

#[test]
fn other_yaml_in_a_folder_is_skipped_and_a_broken_manifest_costs_only_its_own_verdict() {
    let folder = Folder::of(&[
        ("app/kustomization.yaml", "resources: [pools.yaml]"),
        ("app/pools.yaml", &stream(&[sized("a", 1)])),
        ("skaffold.yaml", "apiVersion: skaffold/v4beta6\nkind: Config"),
        ("chart/Chart.yaml", "apiVersion: v2\nname: app"),
        ("chart/values.yaml", "replicas: 2"),
        ("chart/templates/pod.yaml", "apiVersion: v1\nkind: {{ .Values.kind }}"),
    ]);
    holds(folder.run("check .").ok(), "1 admitted, 0 denied, 0 unusable, 5 skipped").unwrap();
    holds(folder.run("check chart/values.yaml").failed(2), "it has no apiVersion").unwrap();
    holds(folder.run("check chart").failed(2), "there is nothing to check").unwrap();

    let [good, bad] = [sized("a", 1), pool("default", "b", 1, privileged())];
    folder.write("app/pools.yaml", format!("{good}\n---\nkind: Pod\n spec: [\n---\n{bad}"));
    let ran = folder.run("check -o json app");
    assert_verdicts(&ran, &[ADMITTED, PRIVILEGED]);
    holds(ran.failed(2), "app/pools.yaml: line 4").unwrap();
}

#[test]
fn an_object_with_no_name_is_not_admitted() {
    holds(check("", &[], &[sized("", 1)]).failed(2), "metadata.name: is required").unwrap();
    let generated = with(sized("", 6), json!({"metadata": {"generateName": "a-"}}));
    assert_verdicts(&check("", &[quota(10)], &[generated.clone(), generated]), &[ADMITTED, "4 of 6"]);
}

#[test]
fn a_renderer_that_printed_nothing_does_not_pass() {
    holds(Folder::of(&[("empty.yaml", "")]).run("check empty.yaml").failed(2), "nothing to check").unwrap();

    let folder = Folder::of(&[("empty.yaml", ""), ("pool.yaml", &stream(&[sized("a", 1)]))]);
    holds(folder.run("check pool.yaml -").failed(2), "-: there is nothing to check").unwrap();
    for line in ["check pool.yaml empty.yaml", "check pool.yaml --objects empty.yaml"] {
        holds(folder.run(line).err, "empty.yaml is empty").unwrap();
    }
}

#[test]
fn a_file_as_people_save_it_gets_the_verdicts_of_a_clean_one() {
    let clean = fs::read_to_string(repo("tests/fixtures/check/three-pools.yaml")).unwrap();
    let folder = Folder::of(&[("f.yaml", &clean)]);
    let expected = folder.run("check -o json f.yaml").json();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for saved in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        clean.replace('\n', "  \n").into_bytes(),
        clean.replace("---", "--- # next").trim_end().into(),
        format!("{clean}---\n...\n").into_bytes(),
    ] {
        folder.write("f.yaml", saved);
        assert_eq!(folder.run("check -o json f.yaml").json(), expected);
    }
}

#[test]
fn a_malformed_list_or_setting_is_unusable_and_fails_nothing_else() {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": {"a": pod("", "p", privileged())}});
    let limits = json!({"limits": [{"type": "Container", "max": {"cpu": "x"}}]});
    let range = with(object("v1", "LimitRange", "", "r"), json!({"spec": limits}));
    for (bad, said) in [(list, "items: must be a list"), (range, "line 2: ")] {
        let ran = check("", &[], &[bad, sized("a", 1)]);
        assert_verdicts(&ran, &[ADMITTED]);
        holds(ran.failed(2), said).unwrap();
    }
}

#[test]
fn a_setting_that_comes_again_with_other_contents_gets_a_warning() {
    let files = |cpus| [quota(10), sized("a", 6), quota(cpus), sized("b", 4)];
    assert_eq!(check("--fail-on warning", &[], &files(10)).code, Some(0));
    let ran = check("", &[], &files(8));
    assert_verdicts(&ran, &[ADMITTED, "2 of 4"]);
    holds(&ran.out, "this version counts only from here on").unwrap();
}

#[test]
fn a_files_name_stays_on_one_line() {
    let error = Folder::of(&[("files/a\nb.yaml", "kind: [")]).run("check files").failed(2);
    assert_eq!(error.lines().count(), 1, "{error}");
}
