"""The unattended agent: turn loop, prompt, model client and tools."""
