# Needs a storage class with ReadWriteMany and file locks.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components: [../../components/shared-cache]
