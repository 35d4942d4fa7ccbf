"""OpenAI's Realtime API.

    connection      the socket's loops; runs the pipeline jobs that the session lists
    paced           a connection that also plays the audio in real time, for WebRTC and Live
    session         a state machine with no I/O: client events in, server events and jobs out
    input/          the audio buffer, turn detection (VAD) and transcripts
    conversation/   the items, and the prompt that they make
    output/         scheduling responses, and streaming their events

Barge-in (an interruption): `input/audio.py` sees speech start, and calls
`ResponseScheduler.barge_in` in `output/scheduler.py`. That cancels the responses, whose jobs the
connection then stops, and `Playhead` cuts their transcripts to what has played. A client corrects
that estimate in `Session._truncate`. In full duplex (`output/duplex.py`), the model decides.
"""
