# Headless: each instance stores its own partitions' events, so Prometheus and queries address every pod.
apiVersion: v1
kind: Service
metadata:
  name: stlwatch
spec:
  clusterIP: None
  # An instance that is not ready must still be scraped.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: stlwatch}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stlwatch
spec:
  serviceName: stlwatch
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: stlwatch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stlwatch}
    spec:
      # Service links would set STLWATCH_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: stlwatch
          image: stlwatch:local
          imagePullPolicy: IfNotPresent
          args: [serve, transmission, --config, /etc/stlwatch/stlwatch.toml]
          envFrom:
            - secretRef: {name: stlwatch, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          # The first start compiles kernels and learns a baseline.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/stlwatch, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: stlwatch}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stlwatch
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: stlwatch}
