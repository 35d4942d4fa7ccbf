"""OpenAI's Live API, as a translation to and from a Realtime `Session`.

connection    the socket: continuous audio out, usage reports and closing
translator    Live's events as calls on the session, and the session's events as Live's; no I/O
config        `session.start` as the session's settings and first items
delegation    hands requests to the client, and takes its results
transcripts   both speakers' words, on the session's timeline
wire          Live's shapes for an error and an acknowledgement
"""
