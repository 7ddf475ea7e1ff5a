"""The wait for a cluster with no lease, which nothing else would stop if its creator gave up."""

from contextlib import suppress

from ..errors import GatewayError, KlusterError
from .api import Api, Description
from .notices import Notices


def await_start(api: Api, cluster: Description, notices: Notices) -> Description:
    notices(cluster)
    try:
        return api.wait_for_start(cluster["id"], notices)
    except (KeyboardInterrupt, GatewayError):
        with suppress(KlusterError):
            api.stop(cluster["id"], wait=False)
        raise
