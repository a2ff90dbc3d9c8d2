# Three Paceline nodes that share one Redis. docs/deployment.md gives the secrets and the reasons.
apiVersion: v1
kind: ConfigMap
metadata:
  name: paceline
data:
  paceline.toml: |
    service_token = "file:../secrets/service-token"
    admin_token = "file:../secrets/admin-token"
    max_wait = "50s"

    [upstreams.openai]
    api_key = "file:../secrets/openai-key"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: paceline
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: paceline }
  template:
    metadata:
      labels: { app: paceline }
    spec:
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      # The Service's own variables would also begin with PACELINE_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: paceline
          image: registry.example.com/paceline:0.1.0
          args:
            - serve
            - --config=/etc/paceline/settings/paceline.toml
            - --listen=0.0.0.0:4290
            - --admin-listen=0.0.0.0:4291
            - --state-dir=/var/lib/paceline
            - --log-format=json
          env:
            - name: PACELINE_REDIS
              valueFrom:
                secretKeyRef: { name: paceline, key: redis-url }
          ports:
            - { name: calls, containerPort: 4290 }
            - { name: admin, containerPort: 4291 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/paceline/settings, readOnly: true }
            - { name: secrets, mountPath: /etc/paceline/secrets, readOnly: true }
            - { name: state, mountPath: /var/lib/paceline }
      volumes:
        - name: settings
          configMap: { name: paceline }
        - name: secrets
          secret: { secretName: paceline, defaultMode: 0440 }
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: paceline
spec:
  selector: { app: paceline }
  ports:
    - { name: calls, port: 4290, targetPort: calls }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: paceline
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: paceline }
