"""Ctrl-C during a submit, whose job would otherwise exist with nobody to cancel it."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import TypeVar

from ..errors import KlusterError

Result = TypeVar("Result")


def in_a_thread(work: Callable[[], Result]) -> Future[Result]:
    """A daemon thread: a wait for the queue must not keep the process from exiting."""
    outcome: Future[Result] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    Thread(target=run, name="kluster-call", daemon=True).start()
    return outcome


def undone_if_interrupted(submit: Callable[[], Result], undo: Callable[[Result], object]) -> Result:
    """An interrupt waits for the submit, and undoes it. A second one gives that up."""
    outcome = in_a_thread(submit)
    try:
        return outcome.result()
    except (KeyboardInterrupt, SystemExit):
        logging.getLogger("kluster").warning("Interrupted; cancelling the job once it is submitted")
        if not outcome.exception():
            with suppress(KlusterError):
                undo(outcome.result())
        raise
