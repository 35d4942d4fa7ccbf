"""Resemble AI's Perth: a watermark in the magnitude spectrum below 2 kHz. It carries no message."""

from omni_ray.checkpoint.wheels import WheelFile

FILE = "perth_net_250000.pth.tar"
MAKERS_WEIGHTS = WheelFile(
    distribution="resemble-perth",
    version="1.0.1",
    package="perth",
    file=f"perth_net/pretrained/implicit/{FILE}",
    sha256="a15bce457ebc53ce5e6c9c3f11df78cf7ee2bf9cdab0a798902135b4c4027670",
    offline_help="docs/watermark.md",
)
