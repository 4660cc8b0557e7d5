# One cache for all workers, so that a new pod downloads and compiles nothing twice.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [claim.yaml]
patches:
  - target: {kind: RayService}
    patch: |
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/volumes/0
        value: {name: cache, persistentVolumeClaim: {claimName: modelyard-cache}}
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/volumes/0
        value: {name: cache, persistentVolumeClaim: {claimName: modelyard-cache}}
