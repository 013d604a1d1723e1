# clients -> sors (2 replicas, sharing valkey) -> sglang-router -> vllm (2 engines)
# Build the Dockerfile, push it, and put its name in place of sors-proxy:0.1.0. See docs/deployment.md.
apiVersion: apps/v1
kind: Deployment
metadata: { name: sors }
spec:
  replicas: 2
  selector: { matchLabels: { app: sors } }
  template:
    metadata:
      labels: { app: sors }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9000" }
    spec:
      # A service named "proxy" would otherwise set PROXY_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 75 # the pause below, SHUTDOWN_TIMEOUT, and a margin
      containers:
        - name: sors
          image: sors-proxy:0.1.0
          env:
            - { name: VLLM_BACKEND, value: "http://sglang-router:30000" }
            - { name: REDIS_URL, value: "redis://valkey:6379" }
            - { name: MAX_BUFFERED_BYTES, value: 256MiB }
          ports: [{ name: http, containerPort: 9000 }]
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          livenessProbe: { httpGet: { path: /sors/live, port: http } }
          # Not /health: with the engines down, clients should get Sors' 502 and its cached answers.
          readinessProbe: { httpGet: { path: /sors/live, port: http }, periodSeconds: 2 }
          # Keep serving until the service has stopped sending requests here.
          lifecycle: { preStop: { exec: { command: [sleep, "5"] } } }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
      volumes: [{ name: tmp, emptyDir: {} }]
---
apiVersion: v1
kind: Service
metadata: { name: sors }
spec:
  selector: { app: sors }
  ports: [{ name: http, port: 9000 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: sors }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: sors } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: valkey }
spec:
  selector: { matchLabels: { app: valkey } }
  template:
    metadata: { labels: { app: valkey } }
    spec:
      containers:
        - name: valkey
          image: valkey/valkey:8
          args: [valkey-server, --save, "", --protected-mode, "no"]
          ports: [{ containerPort: 6379 }]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          readinessProbe: { tcpSocket: { port: 6379 } }
---
apiVersion: v1
kind: Service
metadata: { name: valkey }
spec:
  selector: { app: valkey }
  ports: [{ port: 6379 }]
---
# With the response cache on, Valkey holds prompts and answers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: valkey-for-sors-only }
spec:
  podSelector: { matchLabels: { app: valkey } }
  ingress: [{ from: [{ podSelector: { matchLabels: { app: sors } } }] }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: sglang-router }
spec:
  replicas: 1 # its record of which engine holds which prefix is its own
  selector: { matchLabels: { app: sglang-router } }
  template:
    metadata: { labels: { app: sglang-router } }
    spec:
      containers:
        - name: router
          image: lmsysorg/sglang:latest
          command: [python3, -m, sglang_router.launch_router]
          args: [--host, 0.0.0.0, --port, "30000", --policy, cache_aware,
                 --worker-urls, "http://engine-0.engine:8000", "http://engine-1.engine:8000"]
          ports: [{ containerPort: 30000 }]
          readinessProbe: { httpGet: { path: /readiness, port: 30000 } }
---
apiVersion: v1
kind: Service
metadata: { name: sglang-router }
spec:
  selector: { app: sglang-router }
  ports: [{ port: 30000 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: engine }
spec:
  serviceName: engine
  replicas: 2
  podManagementPolicy: Parallel
  selector: { matchLabels: { app: engine } }
  template:
    metadata: { labels: { app: engine } }
    spec:
      enableServiceLinks: false
      containers:
        - name: vllm
          image: vllm/vllm-openai:latest
          # The tool-call parser must suit the model's family.
          args: [Qwen/Qwen2.5-1.5B-Instruct, --enable-prefix-caching, --enable-prompt-tokens-details,
                 --enable-auto-tool-choice, --tool-call-parser=hermes]
          ports: [{ containerPort: 8000 }]
          resources: { limits: { nvidia.com/gpu: 1 } }
          readinessProbe: { httpGet: { path: /health, port: 8000 } }
---
apiVersion: v1
kind: Service
metadata: { name: engine }
spec:
  clusterIP: None
  selector: { app: engine }
  ports: [{ port: 8000 }]
