"""Streaming time stretch at the same pitch (FFmpeg's `atempo`), for a model of fixed speed."""

from fractions import Fraction

import av
import numpy as np

from omni_ray.payload import Array


class Tempo:
    def __init__(self, speed: float, rate: int) -> None:
        self.rate, self._samples = rate, 0
        graph = self._graph = av.filter.Graph()
        tick = Fraction(1, rate)
        source = graph.add_abuffer(format="flt", sample_rate=rate, layout="mono", time_base=tick)
        # One filter sounds right from a half to double.
        factors = [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2
        filters = [graph.add("atempo", str(factor)) for factor in factors]
        graph.link_nodes(source, *filters, graph.add("abuffersink")).configure()

    def feed(self, audio: Array | None) -> Array:
        """The output that is ready so far. None ends the stream, and flushes the rest."""
        frame = None
        if audio is not None:
            if not len(audio):
                return audio
            frame = av.AudioFrame.from_ndarray(np.array(audio[None], np.float32), "flt", "mono")
            frame.sample_rate, frame.pts = self.rate, self._samples
            self._samples += len(audio)
        self._graph.push(frame)
        parts: list[Array] = [np.zeros(0, np.float32)]
        while True:
            try:
                parts.append(self._graph.pull().to_ndarray().ravel())
            except (av.BlockingIOError, av.EOFError):
                return np.concatenate(parts)
