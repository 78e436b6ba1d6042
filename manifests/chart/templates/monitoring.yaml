{{- /* Takes a list of an object's name and its values. */ -}}
{{- define "fencepost.monitoringMetadata" -}}
name: {{ first . }}
namespace: fencepost
labels: {{- merge (include "fencepost.labels" "monitoring" | fromYaml) ((last .).labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- $monitor := .Values.podMonitor | default dict }}
{{- if $monitor.enabled }}
{{- range $component, $port := dict "aggregator" "health" "agent" "peer" }}
{{- if or (eq $component "aggregator") (ne (toString $monitor.agents) "false") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "fencepost.monitoringMetadata" (list (print "fencepost-" $component) $monitor) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "fencepost.labels" $component | nindent 6 }}
  podMetricsEndpoints:
    - port: {{ $port }}
      {{- if eq $component "aggregator" }}
      # The `namespace` of a MachineHealthCheck's series is the check's own.
      honorLabels: true
      {{- end }}
      {{- with $monitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- $rules := .Values.prometheusRule | default dict }}
{{- if $rules.enabled }}
{{- $text := .Files.Get "monitoring/alerts.yaml" }}
{{- range $rules.disabled }}
{{- if not (contains (printf "alert: %s\n" .) $text) }}
{{- fail (printf "prometheusRule.disabled names %s, but there is no such alert" .) }}
{{- end }}
{{- end }}
{{- /* An upgrade with --reuse-values brings an earlier default, a path that no browser can open. */}}
{{- $page := regexFind "^[a-z]+://.*" ($rules.runbookURL | default "") }}
{{- $groups := list }}
{{- range $group := (fromYaml $text).groups }}
{{- $kept := list }}
{{- range $group.rules }}
{{- if $page }}{{ $_ := set .annotations "runbook_url" (printf "%s#%s" $page (lower .alert)) }}{{ end }}
{{- if not (has .alert ($rules.disabled | default list)) }}{{ $kept = append $kept . }}{{ end }}
{{- end }}
{{- $groups = append $groups (set $group "rules" $kept) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "fencepost.monitoringMetadata" (list "fencepost" $rules) | nindent 2 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}

{{- if (.Values.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "fencepost.monitoringMetadata" (list "fencepost-dashboard" (merge (dict) .Values.dashboard (dict "labels" (dict "grafana_dashboard" "1")))) | nindent 2 }}
data:
  fencepost.json: | {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
