"""Makes each Python that has this folder on its path lack what Python on Windows lacks."""

import errno
import mmap
import multiprocessing.connection
import multiprocessing.popen_spawn_posix  # these two stand in for their versions for Windows
import os
import select
import signal
import sys

OS_NAMES = """
    chown fchmod fchown fdatasync fork forkpty getegid geteuid getgid getloadavg getpgid getpgrp
    getuid killpg lockf login_tty mkfifo nice openpty posix_fadvise posix_fallocate pread preadv
    pwrite pwritev readv register_at_fork sched_getaffinity sendfile set_blocking setpgid setsid
    statvfs sync sysconf wait wait4 writev O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK
"""
KEPT_SIGNALS = ("SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM")
SIGNAL_NAMES = "alarm getitimer pause pthread_kill pthread_sigmask setitimer siginterrupt"

for module in ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"):
    sys.modules[module] = None
for module, names in {
    os: OS_NAMES.split(),
    select: ["poll", "epoll", "select"],  # the last takes only sockets there
    mmap: [name for name in dir(mmap) if name.startswith(("MAP_", "PROT_", "MADV_"))],
    signal: SIGNAL_NAMES.split()
    + [known.name for known in signal.Signals if known.name not in KEPT_SIGNALS],
}.items():
    for name in names:
        vars(module).pop(name, None)
# Windows has `kill` too, but the standard library's version for POSIX needs SIGKILL.
multiprocessing.popen_fork.Popen.kill = lambda child: child._send_signal(9)


def relpath(path, start=None, within_a_drive=os.path.relpath):
    if len({"drive_d" in os.path.realpath(end) for end in (path, start or os.curdir)}) > 1:
        raise ValueError("path is on mount 'D:', start on mount 'C:'")
    return within_a_drive(path, start)


def refuse(event, arguments):
    if event == "subprocess.Popen" and arguments[0] == "/bin/sh":
        raise FileNotFoundError(errno.ENOENT, "The system cannot find the file specified")
    if event in ("os.rename", "os.remove"):
        paths = {os.path.realpath(p) for p in arguments[:2] if isinstance(p, str | os.PathLike)}
        if paths & {os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd")}:
            os.write(2, b"a file is replaced or removed while it is open\n")
            raise PermissionError(errno.EACCES, "The file is in use")


os.path.relpath = relpath
sys.addaudithook(refuse)
