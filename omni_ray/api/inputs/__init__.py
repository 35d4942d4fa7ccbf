"""Requests on the way in: bodies, media and chat messages."""
