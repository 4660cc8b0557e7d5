"""The Ray Serve deployments: the ingress, and one kind of replica for each kind of model."""
