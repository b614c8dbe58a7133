"""Running the daemon under the machine's service manager, and steering it however it started."""
