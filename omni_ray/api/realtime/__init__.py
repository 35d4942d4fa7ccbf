"""OpenAI's Realtime API. `session` is a plain state machine, and `line` joins it to a socket."""
