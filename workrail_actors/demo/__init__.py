"""The demo: a sample repository and a scripted model."""
