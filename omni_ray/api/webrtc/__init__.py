"""Realtime over WebRTC: the same `Session`, with its audio on a track and its events on a channel.

offer           checks the client's SDP, and removes the candidates that must not be contacted
peer            one aiortc peer connection
ports, packets  its UDP socket, and its RTP packets; every use of a private aiortc or aioice API
channel, audio  the data channel as a `Transport`, and Opus both ways
connection      joins a peer to its session
registry        the calls in progress, to hang them up
"""
