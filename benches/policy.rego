# The benchmark's two policies, for OPA. measure/opa.rs has the same two for poolgate.
package bench

pod := input.request.object

containers contains [list, index, container] if {
	some list in ["initContainers", "containers", "ephemeralContainers"]
	some index, container in pod.spec[list]
}

patches contains {"op": "add", "path": "/metadata/labels/example.com~1managed", "value": "true"} if {
	not pod.metadata.labels["example.com/managed"]
}

patches contains {"op": "add", "path": path, "value": false} if {
	some [list, index, container] in containers
	not "allowPrivilegeEscalation" in object.keys(container.securityContext)
	not container.securityContext.privileged
	path := sprintf("/spec/%s/%d/securityContext/allowPrivilegeEscalation", [list, index])
}

refused contains container.image if {
	some [_, _, container] in containers
	not startswith(container.image, "registry.example/agents/")
}

review(response) := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": object.union({"uid": input.request.uid}, response),
}

mutate := review({"allowed": true, "patchType": "JSONPatch", "patch": base64.encode(json.marshal(patches))})

validate := review({"allowed": true}) if {
	count(refused) == 0
} else := review({"allowed": false, "status": {"code": 400, "message": concat(", ", refused)}})
