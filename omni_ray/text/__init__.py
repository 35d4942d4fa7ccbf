"""Text processing: clauses and normalisation for speech, tokenising, and parsing replies."""
