apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-witness
spec:
  replicas: {{ add .Values.witness.voting .Values.witness.spares }}
  # One at a time, with time for the hand-over before the next goes.
  strategy: { rollingUpdate: { maxUnavailable: 1, maxSurge: 0 } }
  minReadySeconds: 60
  {{- include "cloister.pod" (dict "top" . "role" "witness") | nindent 2 }}
