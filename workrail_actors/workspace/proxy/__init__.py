"""The read-only HTTP proxy through which a sandbox reaches the hosts in `sandbox.hosts`.

`attach.SandboxProxy` is the entry point. Its `server` ends TLS with `certificates`, checks each
request against `rules`, and sends it on through `upstream`, which checks `addresses` and adds
`credentials`. Import it only for a run that has hosts: its libraries load slowly.
"""
