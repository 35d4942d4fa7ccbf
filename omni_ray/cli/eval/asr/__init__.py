"""`omni-ray eval asr`: the error rate of a server's transcripts."""
