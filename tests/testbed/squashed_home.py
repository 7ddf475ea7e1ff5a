"""squashed_home.py STORE HOME

Shows STORE at HOME and refuses root, as an NFS server with root_squash does. It needs FUSE.
"""

import errno
import os
import sys
from pathlib import Path

from fusepy import FUSE, FuseOSError, Operations, fuse_get_context

STAT = ("st_mode", "st_uid", "st_gid", "st_size", "st_nlink", "st_atime", "st_mtime", "st_ctime")


class Home(Operations):
    def __init__(self, store):
        self.store = Path(store)

    def __call__(self, verb, path, *args):
        # Root may see that the home is there, and use a file that the user has opened.
        open_to_root = verb in ("init", "destroy", "read", "write", "flush", "release")
        if fuse_get_context()[0] == 0 and not open_to_root and (verb, path) != ("getattr", "/"):
            raise FuseOSError(errno.EACCES)
        return getattr(self, verb)(self.store / path.lstrip("/"), *args)

    def getattr(self, path, handle=None):
        found = path.lstat()
        return {key: getattr(found, key) for key in STAT}

    def readdir(self, path, handle):
        return [".", "..", *(entry.name for entry in path.iterdir())]

    def mkdir(self, path, mode):
        path.mkdir(mode)
        os.chown(path, *fuse_get_context()[:2])

    def create(self, path, mode):
        handle = os.open(path, os.O_RDWR | os.O_CREAT, mode)
        os.fchown(handle, *fuse_get_context()[:2])
        return handle

    def rename(self, path, target):
        path.replace(self.store / target.lstrip("/"))

    def read(self, path, size, offset, handle):
        return os.pread(handle, size, offset)

    def write(self, path, data, offset, handle):
        return os.pwrite(handle, data, offset)

    def truncate(self, path, length, handle=None):
        os.truncate(path, length)

    def release(self, path, handle):
        os.close(handle)

    open, chmod, unlink, rmdir = map(staticmethod, (os.open, os.chmod, os.unlink, os.rmdir))


if __name__ == "__main__":
    store, home = sys.argv[1:]
    # Nothing is cached, since other hosts write to the same store.
    fresh = {"attr_timeout": 0, "entry_timeout": 0, "direct_io": True}
    FUSE(Home(store), home, allow_other=True, default_permissions=True, **fresh)
