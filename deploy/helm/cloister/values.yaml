# docs/operating.md explains these.

# Required: the image that deploy/Dockerfile builds.
image: ""
# Required: sim, snp or tdx. `sim` protects nothing.
tee: ""
# Runs each pod in a confidential VM, with the node in a container of its own. Hardware needs it.
runtimeClassName: ""
# The owners who may deploy.
admit: []
# The key that may run `cloister operator`.
operator: ""
# A lost cluster on the same servers, from which owners can recover their apps: its name and its s3.url.
restore:
  name: ""
  s3: ""
# For a new cluster: a trust policy with the nodes to admit. With none, those like its first keeper.
roster: ""
lease: 1s

nats:
  # Required.
  urls: []
  # The servers' monitoring ports, at which hosts check that they sync.
  monitors: []
  # A secret whose key `nats.creds` holds credentials.
  secret: ""

s3:
  # Required: s3://BUCKET/PREFIX.
  url: ""
  endpoint: ""
  # A secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and perhaps AWS_REGION.
  secret: ""
# Or a service account that has a role for S3.
serviceAccountName: ""

keeper:
  replicas: 2
  storage: 1Gi
  # Set only to begin that era, after most witnesses are lost.
  era: 0
  resources: { requests: { cpu: 250m, memory: 512Mi }, limits: { memory: 512Mi } }
  nodeSelector: {}

witness:
  voting: 3
  # These take the place of one that is lost.
  spares: 1
  resources: { requests: { cpu: 250m, memory: 1Gi }, limits: { memory: 1Gi } }
  nodeSelector: {}

worker:
  # For apps. The container's limit has to hold this, the cache and the compilers.
  memory: 8GiB
  resources: { requests: { cpu: "2", memory: 16Gi }, limits: { memory: 16Gi } }
  nodeSelector: {}
  scaling:
    min: 3
    max: 30
    cpuPercent: 70
    # For each worker. These two need an adapter that serves the hosts' metrics; 0 leaves one out.
    runningCalls: 256
    queuedMessages: 32

service:
  # TLS has to pass through to the workers.
  type: LoadBalancer
  port: 443
