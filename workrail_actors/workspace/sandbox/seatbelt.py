"""The macOS backend, which runs commands under `sandbox-exec` (also known as Seatbelt)."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.workspace.sandbox.bounds import ROOT, Access, Bounds
from workrail_actors.workspace.sandbox.launcher import Launch, under_keeper

PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """\
(version 1)
(deny default)
(allow process-fork process-exec file-read-metadata ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""
_NETWORK = """\
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.dnssd.service")
  (global-name "com.apple.SystemConfiguration.configd"))"""


@dataclass(frozen=True, slots=True)
class Seatbelt:
    """Enforces bounds with a generated `sandbox-exec` profile.

    macOS cannot tell a command's local servers from the host's, so `own_ports` lists the daemon's
    ports, which are blocked.
    """

    own_ports: tuple[int, ...]
    name = "sandbox-exec"
    mounts = False

    def launch(self, bounds: Bounds, argv: list[str], cwd: Path) -> Launch:
        return under_keeper([PROGRAM, "-p", "\n".join(self._profile(bounds)), *argv], cwd)

    def _profile(self, bounds: Bounds) -> Iterator[str]:
        """The lines of the profile. As in `Bounds`, the last matching rule wins."""
        yield _BASE
        if bounds.network:
            yield _NETWORK
        for port in self.own_ports:
            yield f'(deny network-outbound (remote ip "localhost:{port}"))'
        rules = [rule for rule in bounds.rules if rule.path != ROOT]
        for rule in rules:
            if rule.stand_in:
                raise UserError(
                    f"{rule.path} holds a credential, and sandbox-exec cannot keep it from the "
                    "agent. Take the credential out of that file."
                )
            below = f"(subpath {_quoted(rule.path)})"
            yield f"({'allow' if rule.access else 'deny'} file-read-data file-read-xattr {below})"
            write = "allow" if rule.access is Access.WRITE else "deny"
            yield f"({write} file-write* network-bind network-outbound {below})"
        if bounds.pipes:
            yield f"(allow file-write-data (subpath {_quoted(bounds.pipes)}))"
        # Rules match by path, so renaming a folder would free its contents from their rules.
        for folder in sorted({p for rule in rules for p in (rule.path, *rule.path.parents)}):
            yield f"(deny file-write-unlink (literal {_quoted(folder)}))"


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'
