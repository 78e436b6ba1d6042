{{- $values := .Values.agent }}
{{- $watchdog := include "fencepost.watchdog" . }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fencepost-agent
  namespace: fencepost
  labels:
    {{- include "fencepost.labels" "agent" | nindent 4 }}
    app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
spec:
  selector:
    matchLabels: {{- include "fencepost.labels" "agent" | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ $values.maxUnavailable }}
  template:
    metadata:
      labels: {{- include "fencepost.labels" "agent" | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: fencepost-agent
      hostNetwork: true
      dnsPolicy: Default
      # Time to disarm the watchdog.
      terminationGracePeriodSeconds: 30
      {{- include "fencepost.placement" (list . $values) | nindent 6 }}
      {{- with $values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: agent
          {{- include "fencepost.image" (list . $values) | nindent 10 }}
          command: [/usr/local/bin/fencepost-agent]
          args:
            - --transport={{ .Values.transport }}
            - --port={{ .Values.ports.agent }}
            - --boot-id-file=/host/boot_id
            {{- with $watchdog }}
            - --watchdog-device=/host{{ . }}
            - --state-dir=/host/state
            {{- if $.Values.watchdog.allowVirtualMachines }}
            - --allow-virtual-machines
            {{- end }}
            {{- end }}
            {{- if eq (toString .Values.logFormat) "json" }}
            - --log-format=json
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: RUST_LOG, value: {{ .Values.logLevel | quote }}}
          ports:
            - {name: peer, containerPort: {{ .Values.ports.agent }}, protocol: TCP}
          readinessProbe:
            httpGet: {path: /healthz, port: peer}
            periodSeconds: 2
            timeoutSeconds: 2
          # Tolerant, since a busy node must not lose the agent that pets its watchdog.
          livenessProbe:
            httpGet: {path: /healthz, port: peer}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            # Kubernetes makes an added capability effective only for root.
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if $watchdog }}
            # Nothing less opens a device of the host.
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [NET_RAW]}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
          volumeMounts:
            - {name: token, mountPath: /var/run/secrets/fencepost, readOnly: true}
            - {name: boot-id, mountPath: /host/boot_id, readOnly: true}
            {{- if $watchdog }}
            - {name: dev, mountPath: /host/dev}
            - {name: state, mountPath: /host/state}
            {{- end }}
      volumes:
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: fencepost.dev, expirationSeconds: 86400}
        - name: boot-id
          hostPath: {path: /proc/sys/kernel/random/boot_id, type: File}
        {{- if $watchdog }}
        # The whole folder, so that the agent starts on a node without the device, and says so.
        - name: dev
          hostPath: {path: /dev, type: Directory}
        # A witness's wards. They must outlive the pod, which an upgrade or a graceful shutdown replaces.
        - name: state
          hostPath: {path: /var/lib/fencepost, type: DirectoryOrCreate}
        {{- end }}
