"""The user's code in a scheduler or a worker: what it has imported, and how it gets today's."""

CODE = "kluster-code"
"""The name of the worker plugin, of workers' events, and of the messages to clients."""
UPLOADED = "client.upload_file"
"""The origin of a module that Dask itself has sent. It hides all others of its name."""
RELOAD = "call cluster.reload() to give all of them today's code"


def old_result(key: object) -> str:
    return (
        f"the task {key} was not run again: it has the key of one from before reload(), whose "
        "result is still held. For the new code's answer, first delete the futures and persisted "
        "collections that hold it"
    )
