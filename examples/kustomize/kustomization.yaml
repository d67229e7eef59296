# An install without Helm, with a namespace, an image and a config of your own: kubectl apply -k examples/kustomize
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: admission
resources: [../../manifests]
images:
  - {name: poolgate, newName: registry.example/poolgate}
configMapGenerator:
  - name: poolgate
    namespace: poolgate-system
    behavior: replace
    files: [config.yaml]
