apiVersion: apps/v1
kind: Deployment
metadata:
  name: driftgate-monitor
spec:
  replicas: 1
  selector:
    matchLabels: {app: driftgate-monitor}
  template:
    metadata:
      labels: {app: driftgate-monitor}
    spec:
      enableServiceLinks: false  # they would set variables named DRIFTGATE_*
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: monitor
          image: driftgate:cpu
          args: [monitor, -F, /kafka/client.properties, --listen, 0.0.0.0, --port, "8470"]
          env:
            - {name: DRIFTGATE_TOKEN, valueFrom: {secretKeyRef: {name: driftgate-page, key: token}}}
          ports:
            - {name: page, containerPort: 8470}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          livenessProbe: {httpGet: {path: /healthz, port: page}, initialDelaySeconds: 20, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /healthz, port: page}, timeoutSeconds: 10}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: kafka, mountPath: /kafka, readOnly: true}
      volumes:
        - {name: kafka, secret: {secretName: driftgate-kafka}}
---
apiVersion: v1
kind: Service
metadata:
  name: driftgate-monitor
spec:
  selector: {app: driftgate-monitor}
  ports:
    - {name: page, port: 8470, targetPort: page}
