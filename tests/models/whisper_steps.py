from omni_ray.runtime.batcher import to_the_end


def encode(model, clips):
    """A `WindowEncoder`'s result, whether or not it works in steps."""
    result = model.encode(clips)
    return result if isinstance(result, list) else to_the_end(result)
