{{- /* The injector sees only new pods, and the image of a running one can be changed. */}}
{{- if not .Values.injector.allowImageOverride }}
{{- $metadata := include "cachecar.metadata" (list . "-image" "") }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    objectSelector:
      matchExpressions: [{key: cachecar.dev/config, operator: Exists}]
  validations:
    - message: overriding the sidecar's image is forbidden in this cluster
      expression: >-
        object.spec.?initContainers.orValue([]).all(now, now.name != 'cachecar' ||
        oldObject.spec.initContainers.exists(was, was.name == now.name && was.image == now.image))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ include "cachecar.fullname" . }}-image
  validationActions: [Deny]
{{- end }}
