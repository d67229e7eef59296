# An Admission in warn mode that takes its data from a library: every pool should name a known owner.
apiVersion: poolgate.dev/v1alpha1
kind: JsonnetLibrary
metadata:
  name: teams
spec:
  data:
    owners.json: '["research", "platform"]'
    main.libsonnet: |
      {
        owners: import 'owners.json',
        ownerOf(object):: std.get(std.get(object.metadata, 'labels', {}), 'example.com/owner'),
      }
---
apiVersion: poolgate.dev/v1alpha1
kind: Admission
metadata:
  name: require-owner
spec:
  mode: warn
  webhookConfiguration:
    rules:
      - {apiGroups: [agents.navix.sh], apiVersions: ["*"], operations: [CREATE], resources: [sandboxpools]}
  template: |
    local admission = (import 'poolgate.libsonnet').admission;
    local teams = import 'teams/main.libsonnet';

    if std.member(teams.owners, teams.ownerOf(admission.admissionRequest().object))
    then admission.allowed()
    else admission.denied('set the label example.com/owner to one of: ' + std.join(', ', teams.owners))
