# Where else an overlay's `namespace` must go.
namespace:
  - kind: FlowSchema
    path: spec/rules/subjects/serviceAccount/namespace
