# A mutating Admission: records who created each ConfigMap in its namespace.
apiVersion: poolgate.dev/v1alpha1
kind: Admission
metadata:
  name: record-creator
spec:
  mutating: true
  webhookConfiguration:
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
  template: |
    local admission = (import 'poolgate.libsonnet').admission;
    local request = admission.admissionRequest();
    local annotations = std.get(request.object.metadata, 'annotations', {});

    admission.patched('recorded the creator', [
      admission.jsonPatchOp('add', '/metadata/annotations', annotations { 'example.com/creator': request.userInfo.username }),
    ])
