"""What the system prompt says of the sandbox. It is the same for all runs of a trigger."""

from collections.abc import Sequence

from workrail_actors.domain.run_settings import SandboxOptions, Service
from workrail_actors.workspace.sandbox.launcher import Backend


def describe_sandbox(
    backend: Backend | None, options: SandboxOptions, services: Sequence[Service], *, in_place: bool
) -> str:
    lifetime = _lifetime(services, in_place)
    if not backend:
        return f"Commands run on the operator's machine with no sandbox. {lifetime}"
    private = f"$HOME and {'/tmp' if backend.mounts else '$TMPDIR'} (both private to this run)"
    writable = ["the workspace", private, *map(str, options.write)]
    tools = (
        f"the image {options.image} (in commands only)" if options.image else "system toolchains"
    )
    readable = [tools, *map(str, options.read)]
    network = "is open" if options.network else "is closed, so nothing can be downloaded"
    if options.hosts:
        network = f"is closed, but for downloads from {', '.join(options.hosts)}"
    git = ", and git's hooks and config cannot be changed" if in_place else ""
    return (
        f"Your tools run in a sandbox: you can write {', '.join(writable)}; you can read "
        f"{', '.join(readable)}; all else is closed. The network {network}{git}. {lifetime}"
    )


def _lifetime(services: Sequence[Service], in_place: bool) -> str:
    if in_place:
        return "What a command starts ends with it, so start and use a server in one command."
    text = "What a command starts ends with it, unless you pass `background`."
    if services:
        names = ", ".join(service.name for service in services)
        text += f" These services run for you, and log to $WORKTRAIN_LOGS/NAME.log: {names}."
    return text
