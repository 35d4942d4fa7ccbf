"""The Ray layer: Serve deployments around the `omni_ray` library."""

import omni_ray  # noqa: F401  (its import hook also serves this package's old names)
