apiVersion: v2
name: cloister
description: Keepers, witnesses and workers of a Cloister cluster, on NATS and S3 that run already
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
