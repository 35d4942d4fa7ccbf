"""Voices: the store of uploaded ones, and resolving a request's voice."""
