apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: modelyard-cache
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
