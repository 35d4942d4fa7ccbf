"""The speaker encoder: Resemblyzer's GE2E network, beside a transcriber's encoder.

`omni_ray.pipeline.speakers` turns its embeddings into who spoke when.
"""
