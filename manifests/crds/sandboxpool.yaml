# SandboxPool, for clusters without the sandbox operator. Do not apply it over the operator's own
# CRD, which has the same name.
#
# The fields of poolgate's pool controller have types but no defaults or ranges: the `pool-spec`
# plugin judges their values. A schema error is a 422, on which `kubectl apply --force` deletes
# the live pool.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxpools.agents.navix.sh
spec:
  group: agents.navix.sh
  scope: Namespaced
  names:
    kind: SandboxPool
    listKind: SandboxPoolList
    plural: sandboxpools
    singular: sandboxpool
    shortNames: [sbp]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.runningReplicas
          labelSelectorPath: .status.selector
      additionalPrinterColumns:
        - {name: Desired, type: integer, jsonPath: .spec.replicas}
        - {name: Idle, type: integer, jsonPath: .status.idleReplicas}
        - {name: Running, type: integer, jsonPath: .status.runningReplicas}
        - {name: Updated, type: integer, jsonPath: .status.updatedReplicas}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Ready, type: integer, jsonPath: .status.readyReplicas, priority: 1}
        - {name: Failed, type: integer, jsonPath: .status.failedReplicas, priority: 1}
        - {name: Managed-By, type: string, jsonPath: .spec.managedBy, priority: 1}
      schema:
        openAPIV3Schema:
          description: A pool of warm sandbox pods, which wait idle until they are claimed.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: The pool's size and the pods that it is made of.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [replicas]
              properties:
                replicas:
                  description: How many pods the pool keeps, claimed ones included.
                  type: integer
                  format: int32
                  minimum: 0
                template:
                  description: The pod template. It is stored as typed, with no defaults.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                templateName:
                  description: The SandboxTemplate that the template was copied from. It is not resolved.
                  type: string
                idleImage:
                  description: The image that the first container runs while its pod is unclaimed.
                  type: string
                podCreationImagePolicy:
                  description: >-
                    The image that a new pod's first container starts on: idleImage (IdleImage, or
                    unset) or the template's own (PoolDefaultImage).
                  type: string
                  enum: [IdleImage, PoolDefaultImage]
                defaultStartupTimeout:
                  description: How long a claimed sandbox may take to start, as a Go duration such as 90s.
                  type: string
                defaultIdleTimeout:
                  description: How long a claimed sandbox may sit unused, as a Go duration such as 1h30m.
                  type: string
                maxUnavailable:
                  description: >-
                    How many pods an update may take out of service at once, as a number or a
                    percentage, rounded down. Unset acts as 20%. With no maxSurge it acts as at least
                    1. For poolgate's pool controller, updateStrategy.maxUnavailable overrides it.
                  x-kubernetes-int-or-string: true
                runtimes:
                  description: The services that each sandbox offers.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      name: {type: string}
                      port: {type: integer, format: int32}
                      protocol: {type: string}
                      description: {type: string}
                      logDir: {type: string}
                managedBy:
                  description: >-
                    Set to poolgate.dev/pools to have poolgate's pool controller make this pool's
                    pods. It leaves every other pool alone.
                  type: string
                minReadySeconds:
                  description: How long a pod must have been ready to count as available. Unset acts as 0.
                  type: integer
                  format: int32
                revisionHistoryLimit:
                  description: How many old templates are kept as ControllerRevisions, beside those in use. Unset acts as 10.
                  type: integer
                  format: int32
                volumeClaimTemplates:
                  description: >-
                    PersistentVolumeClaims to make for each pod. They are kept through an update,
                    pass to a pod's replacement, and are deleted on scale-down and by podsToDelete.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                scaleStrategy:
                  description: How the pool shrinks.
                  type: object
                  properties:
                    podsToDelete:
                      description: >-
                        Pods to remove before any others. If the pool is not shrinking, they are
                        replaced. Claimed pods are never removed.
                      type: array
                      items: {type: string}
                updateStrategy:
                  description: How pods move to a changed template. Claimed pods wait until they are idle.
                  type: object
                  properties:
                    type:
                      description: >-
                        ReCreate replaces pods. InPlaceIfPossible, the default, edits them when only
                        labels, annotations or the images of containers and native sidecars changed,
                        and replaces them otherwise. InPlaceOnly never replaces them.
                      type: string
                    partition:
                      description: How many pods stay on the old template, as a number or a percentage, rounded up. Unset acts as 0.
                      x-kubernetes-int-or-string: true
                    maxUnavailable:
                      description: >-
                        How many pods may be unavailable during an update, as a number or a percentage,
                        rounded down. Unset acts as spec.maxUnavailable. With no maxSurge it must not be
                        0, and acts as at least 1.
                      x-kubernetes-int-or-string: true
                    maxSurge:
                      description: >-
                        How many pods an update may add beyond replicas, as a number or a percentage,
                        rounded up. Unset acts as 0. It must be 0 with InPlaceOnly.
                      x-kubernetes-int-or-string: true
                    paused:
                      description: Holds the update where it is. Scaling goes on.
                      type: boolean
                lifecycle:
                  description: Lets another controller hold a pod until it has finished with it.
                  type: object
                  properties:
                    preDelete:
                      description: Holds a pod before it is deleted.
                      type: object
                      properties:
                        labelsHandler:
                          description: The pod is held while it has any of these labels, with the same value.
                          type: object
                          additionalProperties: {type: string}
                        finalizersHandler:
                          description: The pod is held while it has any of these finalizers.
                          type: array
                          items: {type: string}
                    inPlaceUpdate:
                      description: Holds a pod before it is updated in place.
                      type: object
                      properties:
                        labelsHandler:
                          description: The pod is held while it has any of these labels, with the same value.
                          type: object
                          additionalProperties: {type: string}
                        finalizersHandler:
                          description: The pod is held while it has any of these finalizers.
                          type: array
                          items: {type: string}
            status:
              description: What the pool's controller last saw.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                observedGeneration:
                  description: The generation of the spec that this status describes.
                  type: integer
                  format: int64
                phase:
                  description: Pending, Ready, ScalingUp, ScalingDown, Degraded or Terminating.
                  type: string
                selector:
                  description: The label selector of the pool's pods.
                  type: string
                replicas: {description: Pods that have not failed and are not terminating., type: integer, format: int32}
                readyReplicas: {description: Pods that are ready and not being updated or held by a hook., type: integer, format: int32}
                availableReplicas: {description: Pods that have been ready for minReadySeconds., type: integer, format: int32}
                idleReplicas: {description: Pods that wait for a claim., type: integer, format: int32}
                startingReplicas: {description: Claimed pods that are starting., type: integer, format: int32}
                runningReplicas: {description: Claimed pods that are running., type: integer, format: int32}
                stoppingReplicas: {description: Pods that are being released., type: integer, format: int32}
                failedReplicas: {description: Pods that have failed., type: integer, format: int32}
                updatedReplicas: {description: Pods on updateRevision., type: integer, format: int32}
                currentRevision:
                  description: The revision that pods are moving from.
                  type: string
                updateRevision:
                  description: The revision of the present template.
                  type: string
                conditions:
                  description: The pool's conditions, one of each type.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
