# A validating ClusterAdmission: the rules of a ClusterRole with this label cannot be changed.
apiVersion: poolgate.dev/v1alpha1
kind: ClusterAdmission
metadata:
  name: protect-roles
spec:
  webhookConfiguration:
    rules:
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [clusterroles]}
    objectSelector:
      matchLabels: {example.com/protected: "true"}
  template: |
    local admission = (import 'poolgate.libsonnet').admission;
    local request = admission.admissionRequest();

    if std.get(request.object, 'rules') == std.get(request.oldObject, 'rules')
    then admission.allowed()
    else admission.denied('the rules of %s are protected' % request.name)
