"""The supervisor tree: one actor a file, and the supervision they share."""
