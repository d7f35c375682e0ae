{{- /* Not under crds/, which Helm never upgrades. */}}
{{- if .Values.crds.install }}
{{ .Files.Get "definitions.yaml" }}
{{- end }}
