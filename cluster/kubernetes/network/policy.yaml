# Ray opens many ports. Only the two that ask for an API key are open to other pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: modelyard
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: modelyard}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}, {port: 8500}]
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: modelyard}
    # KubeRay's operator, in whichever namespace, drives Ray through its dashboard.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
