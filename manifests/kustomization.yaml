# A base for an overlay of your own, such as examples/kustomize.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [install.yaml]
configurations: [kustomizeconfig.yaml]
