# One Redis, for the head's state. Its label puts it behind the NetworkPolicy.
apiVersion: v1
kind: Service
metadata:
  name: modelyard-redis
spec:
  selector: {app.kubernetes.io/name: modelyard-redis}
  ports: [{name: redis, port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: modelyard-redis
spec:
  serviceName: modelyard-redis
  selector:
    matchLabels: {app.kubernetes.io/name: modelyard-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: modelyard-redis, app.kubernetes.io/part-of: modelyard}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.2
          args: [--appendonly, "yes", --requirepass, $(PASSWORD)]
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: modelyard-redis, key: password}
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
