# serve_config.yaml on CPU workers. ../generate writes rayservice.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rayservice.yaml, ../network]
