"""A session delivers each message once and in order, wherever its sockets are cut."""

import asyncio
import random
import socket

import numpy as np
import pytest
from distributed.comm import CommClosedError
from distributed.comm.tcp import TCP
from distributed.protocol import to_serialize
from tornado.iostream import IOStream

from kluster_runtime.agent.session import Channel, Session

SIZES = [0, 1, 100, 2**16, 2**21 - 50, 2**21, 2**21 + 1, 5 * 2**20]


def connect(*sessions):
    """Join two sessions by a new socket. Each keeps serving its old one until that fails."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ends = socket.create_connection(listener.getsockname()), listener.accept()[0]
    for session, end in zip(sessions, ends, strict=True):
        session.use(comm := TCP(IOStream(end), "tcp://127.0.0.1:1", "tcp://127.0.0.1:2"))
        yield asyncio.create_task(session.carry(comm))


async def echo(channel):
    try:
        while True:
            number, array = (await channel.read()).values()
            await channel.write({"number": number, "array": to_serialize(array)})
    except CommClosedError:
        return


async def converse(channel, chance):
    arrays = [np.frombuffer(chance.randbytes(it), "u1") for it in chance.choices(SIZES, k=8)]
    for number, array in enumerate(arrays):
        await channel.write({"number": number, "array": to_serialize(array)})
    for number, array in enumerate(arrays):
        answer = await channel.read()
        assert answer["number"] == number and np.array_equal(answer["array"], array)
    await channel.close()


@pytest.mark.parametrize("seed", range(5))
def test_messages_arrive_once_and_in_order_and_nothing_is_kept_afterwards(seed):
    async def run():
        chance, echoes = random.Random(seed), []
        near, far = Session(), Session(lambda it: echoes.append(asyncio.create_task(echo(it))))
        carriers = [*connect(near, far)]
        talks = asyncio.gather(*(converse(near.open(Channel, True), chance) for _ in range(3)))
        while not talks.done():
            for _ in range(chance.randrange(8)):
                await asyncio.sleep(0)
            chance.choice([near, far]).disconnect()
            carriers += connect(near, far)
        await talks
        await asyncio.wait_for(asyncio.gather(*echoes), 10)
        near.tick()
        while not (near.has_delivered and far.has_delivered):
            await asyncio.sleep(0.01)
        assert (len(echoes), near.channels, far.channels) == (3, {}, {})
        near.end()
        await asyncio.gather(*carriers)
        assert (len(carriers) > 10, far.may_return) == (True, False)

    asyncio.run(asyncio.wait_for(run(), 60))
