# No pod may ask for more than four CPUs. Through `preflight`, no workload may either.
apiVersion: poolgate.dev/v1alpha1
kind: ClusterAdmission
metadata:
  name: cpu-cap
spec:
  webhookConfiguration:
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  template: |
    local lib = import 'poolgate.libsonnet';
    local cpu = lib.quantity.podRequest(lib.admission.admissionRequest().object, 'cpu');
    if lib.quantity.greaterThan(cpu, 4) then lib.admission.denied('%s CPUs are over 4' % cpu) else lib.admission.allowed()
