"""The processes behind `omni-ray serve` and `omni-ray config`: layouts, preflight and start-up."""
