"""From a Serve config to a KubeRay manifest. Nothing here talks to Kubernetes."""
