"""Programs that tests/e2e/test_clients.py runs in the clients' own environment."""
