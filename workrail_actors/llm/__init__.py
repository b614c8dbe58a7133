"""Calling the model API: the client, replies and errors, retries, model names and prices."""
