"""steady_network.py PROGRAM ARGS...: run it unaware of the machine's network interfaces.

Chromium fails every open request, on loopback too, when an interface comes or goes, as it does whenever another
test starts a compose stack. Without a routing socket, Chromium takes the network to be up and unchanging.
"""

import ctypes
import errno
import os
import socket
import sys

ALLOW, FAIL_WITH, EQUALS = 0x7FFF0000, 0x00050000, 4


class Comparison(ctypes.Structure):
    _fields_ = (("argument", ctypes.c_uint), ("operator", ctypes.c_int), ("operands", ctypes.c_uint64 * 2))


if __name__ == "__main__":
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
    routing = (Comparison * 2)((0, EQUALS, (socket.AF_NETLINK, 0)), (2, EQUALS, (socket.NETLINK_ROUTE, 0)))
    call = seccomp.seccomp_syscall_resolve_name(b"socket")
    assert seccomp.seccomp_rule_add_array(rules, FAIL_WITH | errno.EAFNOSUPPORT, call, len(routing), routing) == 0
    assert seccomp.seccomp_load(rules) == 0
    os.execv(sys.argv[1], sys.argv[1:])
