"""Importing this imports Ray Serve without pandas, which stays available to whatever needs it.

Serve imports pandas only to send a DataFrame as JSON, and that takes 40 MB in each process.
"""

import importlib
import sys

if "pandas" not in sys.modules:
    sys.modules["pandas"] = None  # type: ignore[assignment]  # makes its import fail
    try:
        importlib.import_module("ray.serve")
    finally:
        del sys.modules["pandas"]
