# One worker for each GPU. On CPUs, take the image driftgate:cpu and drop --device and the GPU limit.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: driftgate-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # needs no spare GPU
  selector:
    matchLabels: {app: driftgate-worker}
  template:
    metadata:
      labels: {app: driftgate-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9470"}
    spec:
      enableServiceLinks: false  # they would set variables named DRIFTGATE_*
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: driftgate:cuda
          args: [detect, -F, /kafka/client.properties, --models, /models, --behaviour, --device, cuda,
                 --log-format, json, --metrics-host, 0.0.0.0, --metrics-port, "9470"]
          ports:
            - {name: metrics, containerPort: 9470}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 6Gi, nvidia.com/gpu: 1}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 5, failureThreshold: 36}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 20, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: kafka, mountPath: /kafka, readOnly: true}
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - {name: kafka, secret: {secretName: driftgate-kafka}}
        - {name: models, persistentVolumeClaim: {claimName: driftgate-models}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: driftgate-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 2Gi}
