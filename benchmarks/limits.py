"""This machine's memory bandwidth and peak arithmetic, which bound every figure of `make bench`."""

import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from omni_ray.engines.onnx.graph import new_graph
from omni_ray.runtime.threads import default_threads

STREAMED_BYTES = 400_000_000  # for each thread; far more than any cache
SIZE = 2048  # of a square matrix product


def best_seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=10))


def bandwidth(threads: int) -> float:
    arrays = [np.ones(STREAMED_BYTES // 4, np.float32) for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        return threads * STREAMED_BYTES / best_seconds(lambda: list(pool.map(np.max, arrays)))


def multiply_adds(threads: int, int8: bool) -> float:
    matrix = np.random.default_rng(0).random((SIZE, SIZE), np.float32)
    with new_graph(int8) as graph:
        product = graph.bulk_linear("x", matrix, None)
        session = graph.open({"x": (np.float32, matrix.shape)}, {"y": product}, threads)
    return SIZE**3 / best_seconds(lambda: session.run(None, {"x": matrix}))


def main() -> None:
    threads = default_threads()
    print(f"| Limit, on {threads} threads | Measured |\n|---|---|")
    print(f"| Reading memory | {bandwidth(threads) / 1e9:.0f} GB/s |")
    for name, int8 in (("float32", False), ("int8", True)):
        print(f"| A matrix product in {name} | {multiply_adds(threads, int8) / 1e9:.0f} GMAC/s |")


if __name__ == "__main__":
    main()
