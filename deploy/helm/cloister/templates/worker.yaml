apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-worker
spec:
  {{- include "cloister.pod" (dict "top" . "role" "worker") | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "cloister.labels" (dict "top" . "role" "worker") | nindent 4 }}
  ports:
    - { name: tls, port: {{ .Values.service.port }}, targetPort: tls }
---
{{- $scaling := .Values.worker.scaling }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ .Release.Name }}-worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}-worker }
  minReplicas: {{ $scaling.min }}
  maxReplicas: {{ $scaling.max }}
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: {{ $scaling.cpuPercent }} } }
    {{- with int $scaling.runningCalls }}
    - type: Pods
      pods: { metric: { name: cloister_calls_running }, target: { type: AverageValue, averageValue: "{{ . }}" } }
    {{- end }}
    {{- with int $scaling.queuedMessages }}
    # Each host reports the whole queue, so the adapter has to take their greatest and not their sum.
    - type: External
      external:
        metric: { name: cloister_queue_depth, selector: { matchLabels: { app_kubernetes_io_instance: {{ $.Release.Name }} } } }
        target: { type: AverageValue, averageValue: "{{ . }}" }
    {{- end }}
