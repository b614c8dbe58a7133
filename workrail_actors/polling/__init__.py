"""Deciding when a trigger fires, for triggers that watch a forge or a schedule."""
