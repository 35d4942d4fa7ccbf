"""The flow-matching speech stack that CosyVoice began, and that other families took over."""
