apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamcp
spec:
  replicas: 2
  # A later worker waits for those of 1.0.0 to leave, so a rolling update from it would never end.
  strategy:
    type: Recreate
  selector:
    matchLabels: {app: streamcp}
  template:
    metadata:
      labels: {app: streamcp}
    spec:
      # On SIGTERM a worker saves every key. Allow more for a large state.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: streamcp:1.1.0
          args: [run, /etc/streamcp/pipeline.toml]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: KAFKA_PASSWORD
              valueFrom:
                secretKeyRef: {name: streamcp, key: KAFKA_PASSWORD}
            - name: STREAMCP_STATE_KEY
              valueFrom:
                secretKeyRef: {name: streamcp, key: STREAMCP_STATE_KEY}
          ports:
            - {name: ops, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: ops}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 24
          livenessProbe:
            httpGet: {path: /healthz, port: ops}
            periodSeconds: 15
            timeoutSeconds: 5
            failureThreshold: 4
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          # The root is not read-only, because numba passes over a cache that it cannot write to.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/streamcp, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: streamcp}
---
apiVersion: v1
kind: Service
metadata:
  name: streamcp
  labels: {app: streamcp}
spec:
  # Headless, so that Prometheus finds each worker, also one that is still restoring.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: streamcp}
  ports:
    - {name: ops, port: 9464, targetPort: ops}
