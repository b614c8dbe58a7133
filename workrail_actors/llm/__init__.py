"""Talking to the model: the client, its replies and faults, model names and prices."""
