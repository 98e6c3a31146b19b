apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-roster
data:
  roster.toml: {{ .Values.roster | quote }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-keeper
spec:
  serviceName: {{ .Release.Name }}-keeper
  # Two that began an era at once would each begin their own.
  replicas: {{ if int .Values.keeper.era }}1{{ else }}{{ .Values.keeper.replicas }}{{ end }}
  # Any of them may be the one that still has the keys.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  {{- include "cloister.pod" (dict "top" . "role" "keeper") | nindent 2 }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: {{ .Values.keeper.storage }} } }
