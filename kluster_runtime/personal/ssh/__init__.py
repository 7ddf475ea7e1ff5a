"""`gateway="ssh://HOST"`: personal mode on another host, through the `ssh` on the PATH."""
