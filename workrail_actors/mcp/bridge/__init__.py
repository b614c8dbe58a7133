"""The bridge: a small process that relays between one editor's stdio and the shared primary.

Every open editor runs one, so it imports only the standard library, and little of that.
"""
