{{- define "cloister.labels" -}}
app.kubernetes.io/name: cloister
app.kubernetes.io/instance: {{ .top.Release.Name }}
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{- define "cloister.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* The selector and the pod of one role. Takes `top` and `role`. */}}
{{- define "cloister.pod" -}}
{{- $values := .top.Values }}
{{- $own := index $values .role }}
{{- $apart := ne $values.runtimeClassName "" }}
{{- if not (has $values.tee (list "sim" "snp" "tdx")) }}{{ fail "set `tee` to sim, snp or tdx" }}{{ end }}
{{- if and (ne $values.tee "sim") (not $apart) }}{{ fail "hardware needs a `runtimeClassName`" }}{{ end }}
{{- if not $values.nats.urls }}{{ fail "set `nats.urls`" }}{{ end -}}
selector:
  matchLabels: {{- include "cloister.labels" . | nindent 4 }}
template:
  metadata:
    labels: {{- include "cloister.labels" . | nindent 6 }}
    annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9090" }
  spec:
    {{- if $apart }}
    runtimeClassName: {{ $values.runtimeClassName | quote }}
    {{- end }}
    {{- with $values.serviceAccountName }}
    serviceAccountName: {{ . | quote }}
    {{- end }}
    automountServiceAccountToken: false
    terminationGracePeriodSeconds: 70
    nodeSelector: {{ toJson $own.nodeSelector }}
    securityContext: { runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532, seccompProfile: { type: RuntimeDefault } }
    {{- if ne .role "worker" }}
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {{- include "cloister.labels" . | nindent 16 }}
    {{- end }}
    containers:
      - name: host
        image: {{ required "set `image`" $values.image | quote }}
        args:
          - up
          - --tee={{ $values.tee }}
          - --role={{ .role }}
          - --name={{ .top.Release.Name }}
          - --data=/data
          - --listen=0.0.0.0:8443
          - --metrics=0.0.0.0:9090
          - --advertise=$(POD_IP):8443
          - {{ printf "--lease=%s" $values.lease | quote }}
          - {{ printf "--nats=%s" (join "," $values.nats.urls) | quote }}
          {{- if $apart }}
          - --node=127.0.0.1:7000
          {{- end }}
          {{- if $values.nats.secret }}
          - --nats-credentials=/nats/nats.creds
          {{- end }}
          {{- if ne .role "witness" }}
          - {{ printf "--s3=%s" (required "set `s3.url`" $values.s3.url) | quote }}
          {{- with $values.s3.endpoint }}
          - {{ printf "--s3-endpoint=%s" . | quote }}
          {{- end }}
          {{- range $values.nats.monitors }}
          - {{ printf "--nats-monitor=%s" . | quote }}
          {{- end }}
          {{- end }}
          {{- if eq .role "keeper" }}
          - --witnesses={{ int $values.witness.voting }}
          {{- if $values.roster }}
          - --roster=/roster/roster.toml
          {{- end }}
          {{- if int $own.era }}
          - --era={{ int $own.era }}
          {{- end }}
          {{- end }}
          {{- if eq .role "worker" }}
          - {{ printf "--memory=%s" $own.memory | quote }}
          {{- with $values.operator }}
          - {{ printf "--operator=%s" . | quote }}
          {{- end }}
          {{- with $values.restore.name }}
          - {{ printf "--restore-name=%s" . | quote }}
          - {{ printf "--restore-s3=%s" (required "restore.s3 is needed" $values.restore.s3) | quote }}
          {{- end }}
          {{- range $values.admit }}
          - {{ printf "--admit=%s" . | quote }}
          {{- end }}
          {{- end }}
        env:
          - name: POD_IP
            valueFrom: { fieldRef: { fieldPath: status.podIP } }
        {{- if and $values.s3.secret (ne .role "witness") }}
        envFrom:
          - secretRef: { name: {{ $values.s3.secret | quote }} }
        {{- end }}
        ports:
          - { name: tls, containerPort: 8443 }
          - { name: metrics, containerPort: 9090 }
        # A node waits for the others before it answers.
        startupProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 2, failureThreshold: 450 }
        readinessProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 2, timeoutSeconds: 3 }
        # A witness that restarts has forgotten everything, so this is patient.
        livenessProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 10, timeoutSeconds: 3, failureThreshold: 12 }
        {{- if $apart }}
        resources: { requests: { cpu: 100m, memory: 1Gi }, limits: { memory: 1Gi } }
        {{- else }}
        resources: {{ toJson $own.resources }}
        {{- end }}
        {{- include "cloister.confined" . | nindent 8 }}
        volumeMounts:
          - { name: data, mountPath: /data }
          - { name: roster, mountPath: /roster, readOnly: true }
          {{- if $values.nats.secret }}
          - { name: nats, mountPath: /nats, readOnly: true }
          {{- end }}
      {{- if $apart }}
      - name: node
        image: {{ $values.image | quote }}
        command: [cloister-node, serve]
        env:
          - { name: CLOISTER_DOOR, value: "127.0.0.1:7000" }
        resources: {{ toJson $own.resources }}
        # It asks its guest's kernel for evidence.
        securityContext: { privileged: true, runAsUser: 0, readOnlyRootFilesystem: true }
      {{- end }}
    volumes:
      - { name: roster, configMap: { name: {{ .top.Release.Name }}-roster } }
      {{- if ne .role "keeper" }}
      - { name: data, emptyDir: { sizeLimit: 256Mi } }
      {{- end }}
      {{- with $values.nats.secret }}
      - { name: nats, secret: { secretName: {{ . | quote }} } }
      {{- end }}
{{- end }}
