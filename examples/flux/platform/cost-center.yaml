apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: cost-center}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - expression: "object.metadata.?labels['cost-center'].hasValue()"
      message: pods need the label cost-center
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: cost-center}
spec:
  policyName: cost-center
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions: [{key: team, operator: Exists}]
