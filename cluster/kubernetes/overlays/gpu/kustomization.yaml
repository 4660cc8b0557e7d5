# cluster/serve_config.gpu.yaml on GPU workers. ../../generate writes rayservice.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rayservice.yaml, ../../network]
