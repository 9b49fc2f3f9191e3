apiVersion: apps/v1
kind: Deployment
metadata:
  name: driftgate-incidents
spec:
  replicas: 1
  selector:
    matchLabels: {app: driftgate-incidents}
  template:
    metadata:
      labels: {app: driftgate-incidents}
    spec:
      enableServiceLinks: false  # they would set variables named DRIFTGATE_*
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: incidents
          image: driftgate:cpu
          args: [incidents, -F, /kafka/client.properties, --json]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: kafka, mountPath: /kafka, readOnly: true}
      volumes:
        - {name: kafka, secret: {secretName: driftgate-kafka}}
