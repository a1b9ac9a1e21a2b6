"""`python without_syscalls.py NUMBERS COMMAND...` makes those system calls fail with ENOSYS."""

import ctypes
import errno
import os
import struct
import sys

LOAD_SYSCALL_NUMBER, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
RETURN_ENOSYS, RETURN_ALLOW = 0x50000 | errno.ENOSYS, 0x7FFF0000
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2


def main(syscall_numbers: str, *command: str) -> None:
    program = [(LOAD_SYSCALL_NUMBER, 0, 0, 0)]
    for number in syscall_numbers.split(","):
        program += [(JUMP_IF_EQUAL, 0, 1, int(number)), (RETURN, 0, 0, RETURN_ENOSYS)]
    program.append((RETURN, 0, 0, RETURN_ALLOW))
    code = ctypes.create_string_buffer(
        b"".join(struct.pack("HBBI", *instruction) for instruction in program)
    )
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    if ctypes.CDLL(None).prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), header):
        sys.exit("cannot install the seccomp filter")
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
