apiVersion: v2
name: poolgate
description: A Kubernetes admission webhook server for pools of sandbox pods
type: application
version: 0.3.0
appVersion: "0.3.0"
# The webhook configurations use matchConditions, which are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [admission, webhook, sandbox]
