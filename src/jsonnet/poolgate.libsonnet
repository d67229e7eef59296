// The built-in library: `import 'poolgate.libsonnet'`, or `import 'espejote.libsonnet'`.
local input = std.parseJson(std.native('poolgate.input')());

// The call tells the server that this template's result depends on its trigger.
local trigger(field) = if std.native('poolgate.readsTrigger')() then std.get(input, field);

local oneOf(what, value, allowed) =
  if std.member(allowed, value) then value
  else error '%s must be one of %s, not %s' % [what, std.toString(allowed), std.toString(value)];

local given(fields) = { [key]: fields[key] for key in std.objectFields(fields) if fields[key] != null };

local admission = {
  admissionRequest():: input.request,
  allowed(msg='', warnings=[]):: { allowed: true, message: msg, [if warnings != [] then 'warnings']: warnings },
  denied(msg='', warnings=[]):: admission.allowed(msg, warnings) { allowed: false },
  patched(msg, patches, warnings=[]):: admission.allowed(msg, warnings) { patches: patches },
  jsonPatchOp(op, path, value=null)::
    assert std.member(['add', 'remove', 'replace', 'move', 'copy', 'test'], op) : 'unknown patch op %s' % [std.toString(op)];
    { op: op, path: path, value: value },
  assertPatch(patches, obj=input.request.object)::
    local fault = std.native('poolgate.patchFault')(patches, obj);
    if fault == null then patches else error fault,
};

local call(arguments) = std.parseJson(std.native('poolgate.function')(std.manifestJsonMinified(arguments)));

local quantity = {
  compare(a, b):: call(['quantity.compare', a, b]),
  lessThan(a, b):: quantity.compare(a, b) < 0,
  greaterThan(a, b):: quantity.compare(a, b) > 0,
  add(a, b):: call(['quantity.add', a, b]),
  sub(a, b):: call(['quantity.sub', a, b]),
  mul(a, count):: call(['quantity.mul', a, count]),
  sum(amounts):: call(['quantity.sum', amounts]),
  podRequest(pod, resource):: call(['quantity.podRequest', pod, resource]),
  podLimit(pod, resource):: call(['quantity.podLimit', pod, resource]),
};

{
  admission: admission,
  ALPHA: { admission: admission },

  quantity:: quantity,
  regexMatch(pattern, text):: call(['regexMatch', pattern, text]),
  parseImage(image):: call(['parseImage', image]),

  context():: std.get(input, 'context', {}),
  triggerName():: trigger('triggerName'),
  triggerData():: trigger('triggerData'),
  // Each marker holds a value that std.prune keeps.
  markForDelete(obj, gracePeriodSeconds=null, propagationPolicy=null, preconditionUID=null, preconditionResourceVersion=null)::
    obj { __poolgate_delete: given({
      delete: true,
      gracePeriodSeconds: gracePeriodSeconds,
      propagationPolicy: propagationPolicy,
      preconditionUID: preconditionUID,
      preconditionResourceVersion: preconditionResourceVersion,
    }) },
  applyOptions(obj, fieldManager=null, fieldManagerSuffix=null, force=null, fieldValidation=null)::
    obj { __poolgate_options+: given({
      fieldManager: fieldManager,
      fieldManagerSuffix: fieldManagerSuffix,
      force: force,
      fieldValidation: fieldValidation,
    }) },
  applyGroup(objs, errorPolicy='')::
    [{ __poolgate_group: true, objects: objs, errorPolicy: oneOf('errorPolicy', errorPolicy, [null, '', 'Continue', 'Abort']) }],
}
