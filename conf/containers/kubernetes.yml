# Workers for a daemon that runs elsewhere. Set the image, and make the Secret: see docs/containers.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worktrain-worker
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: worktrain-worker
  strategy:
    rollingUpdate:
      maxUnavailable: 0 # an old worker drains only once a new one is ready
  template:
    metadata:
      labels:
        app.kubernetes.io/name: worktrain-worker
    spec:
      # SIGTERM drains a worker. After this long it is killed, and its runs go on elsewhere.
      terminationGracePeriodSeconds: 1800
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: registry.example.invalid/worktrain:VERSION # the daemon's version
          args: [worker, --slots, "2"]
          envFrom:
            - secretRef:
                name: worktrain-worker # TEMPORAL_ADDRESS and WORKRAIL_CLUSTER_KEY
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # No process gets it. It makes containerd's seccomp profile allow pidfd_getfd,
              # which sandlock needs.
              add: [SYS_PTRACE]
          resources:
            requests: {cpu: "2", memory: 4Gi, ephemeral-storage: 20Gi}
            limits: {memory: 8Gi}
          startupProbe:
            exec: {command: [worktrain, health]}
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 24
          livenessProbe:
            exec: {command: [worktrain, health]}
            periodSeconds: 30
            timeoutSeconds: 20
            terminationGracePeriodSeconds: 10 # one that hangs cannot drain
          readinessProbe:
            exec: {command: [worktrain, health, --ready]}
            periodSeconds: 15
            timeoutSeconds: 20
          volumeMounts:
            - {name: home, mountPath: /home/worktrain}
            - {name: tmp, mountPath: /tmp}
      # The daemon has every checkpoint, so these need not outlast the pod.
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
