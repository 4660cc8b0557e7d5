# Workers go on serving while the head restarts. ../../generate writes rayservice.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rayservice.yaml, redis.yaml, ../../network]
