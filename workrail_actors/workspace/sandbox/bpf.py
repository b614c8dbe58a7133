"""The instructions of a seccomp filter, which is a classic BPF program."""

import struct
from collections.abc import Iterable

# The operation, how many instructions to skip if true and if false, and the operand.
Instruction = tuple[int, int, int, int]
LOAD, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
# Where LOAD finds each part of the system call.
NUMBER_AT, ARCHITECTURE_AT, ARGUMENTS_AT = 0, 4, 16
ALLOW: Instruction = (RETURN, 0, 0, 0x7FFF0000)


def fail(errno: int) -> Instruction:
    return RETURN, 0, 0, 0x00050000 | errno


def assemble(program: Iterable[Instruction]) -> bytes:
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
