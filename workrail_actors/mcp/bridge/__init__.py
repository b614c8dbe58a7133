"""The small process between one editor and the primary.

Every open editor runs one, so it imports only the standard library, and little of that.
"""
