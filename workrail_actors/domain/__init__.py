"""The values that every layer passes around: requests, run settings, forge items and orders."""
