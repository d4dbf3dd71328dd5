# Built from deploy/Containerfile. It has no default.
image: ""

# A Secret with the key `token`. By default the chart makes one, and keeps it through upgrades.
existingSecret: ""

head:
  cpus: 0          # offered to tasks and actors
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 2Gi}
  storage: 10Gi    # for jobs, their logs and durable actors
  storageClass: ""
  options: []      # further ones for `troupe start --head`, such as [--keep-jobs, "1000"]
  podSpec: {}      # further fields of the pod, such as nodeSelector

# Each entry is a type of node. It may also have `labels`, `options` and `podSpec`.
workers:
  cpu: {min: 0, max: 4, cpus: 4, memory: 8Gi}
  gpu: {min: 0, max: 0, cpus: 8, memory: 64Gi, gpus: 1}

idleTimeout: 300   # seconds before an idle worker is drained
startTimeout: 600  # seconds for a new pod to join
drainSeconds: 120  # for a worker's work to end or move when its pod is deleted

# For every pod, such as a shared file system.
volumes: []
volumeMounts: []
