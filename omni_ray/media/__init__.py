"""Decoding, encoding and signal processing of audio, images and video."""
