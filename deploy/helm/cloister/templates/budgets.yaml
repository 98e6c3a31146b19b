{{- range $role, $most := dict "keeper" 1 "witness" 1 "worker" "25%" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
spec:
  maxUnavailable: {{ $most }}
  selector:
    matchLabels: {{- include "cloister.labels" (dict "top" $ "role" $role) | nindent 6 }}
{{- end }}
