"""The Ray layer: Serve deployments around the `omni_ray` library."""
