# Whoever has view, edit or admin in a namespace may read its quotas.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poolgate-view
  labels:
    {{- include "poolgate.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [poolgate.dev]
    resources: [sandboxquotaviews]
    verbs: [get, list, watch]
---
# An Admission sees and can change any request in its namespace, so this is part of no other role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poolgate-admissions-edit
  labels:
    {{- include "poolgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [poolgate.dev]
    resources: [admissions, jsonnetlibraries]
    verbs: [get, list, watch, create, update, patch, delete]
