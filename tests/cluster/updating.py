"""The real application with stamped models."""

from deployments import app
from tests.stamped import stamped_families


def build(args):
    with stamped_families():
        return app.build(args)
