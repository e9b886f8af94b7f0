import asyncio
import random
import re
import time

import pytest

import fanlog
from fanlog.testing import Sandbox


def run(sandbox, work):
    async def with_client():
        async with fanlog.AsyncClient(sandbox.data_dir) as client:
            return await work(client.cursor("c"))

    return asyncio.run(with_client())


async def next_data(cursor):
    async with await cursor.fetch(timeout=10) as batch:
        return [record.data for record in batch]


@pytest.fixture
def sandbox(fanlog_sandbox):
    for text in "abc":
        fanlog_sandbox.put(text)
    return fanlog_sandbox


def test_the_block_acknowledges_what_a_loop_has_gone_past(sandbox):
    async def work(cursor):
        async for batch in cursor:
            async with batch:
                async for record in batch:
                    if record.data == b"b":
                        break
            break
        assert await next_data(cursor) == [b"b", b"c"]
        assert await cursor.fetch(timeout=0.2) is None

    run(sandbox, work)


def test_an_exception_gives_the_batch_back_but_for_what_was_acknowledged(sandbox):
    async def work(cursor):
        with pytest.raises(ValueError):
            async with await cursor.fetch() as batch:
                for record in batch:
                    if record.data == b"b":
                        assert await batch.dead_letter(record, "bad")
                    if record.data == b"c":
                        raise ValueError
                    await batch.ack()
        assert await next_data(cursor) == [b"c"]

    run(sandbox, work)


def test_a_task_that_is_cancelled_while_it_waits_ends_at_once(fanlog_sandbox):
    async def work(cursor):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(cursor.fetch(timeout=60), 0.2)

    started = time.monotonic()
    run(fanlog_sandbox, work)
    assert time.monotonic() - started < 30


def test_no_batch_is_stranded_wherever_its_task_is_cancelled(fanlog_sandbox):
    async def read(cursor):
        async for batch in cursor:
            async with batch:
                for _ in batch:
                    await asyncio.sleep(0)

    async def work(cursor):
        chance = random.Random(1)
        for number in range(60):
            fanlog_sandbox.put(str(number))
            task = asyncio.ensure_future(read(cursor))
            for _ in range(number % 20):
                await asyncio.sleep(0)
                time.sleep(chance.choice([0, 0.003]))  # noqa: ASYNC251 (the reply comes unread)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            fanlog_sandbox.put("next")
            # The lease is far longer than this waits.
            assert await next_data(cursor)

    run(fanlog_sandbox, work)


def test_a_loop_that_moves_on_keeps_its_lease(fanlog_sandbox):
    for number in range(12):
        fanlog_sandbox.put(str(number))

    async def work():
        client = fanlog.AsyncClient(fanlog_sandbox.data_dir)
        batch = await client.cursor("c", lease=3).fetch()
        for _ in batch:
            await asyncio.sleep(0.3)
        await batch.ack()
        return await client.status()

    assert asyncio.run(work())["cursors"][0]["lag_records"] == 0


def test_iterating_waits_through_a_restart(sandbox):
    async def work(cursor):
        await (await cursor.fetch()).ack(durable=True)
        sandbox.stop()
        with pytest.raises(fanlog.UnavailableError):
            await cursor.fetch()
        sandbox.put("later")
        waiting = asyncio.ensure_future(cursor.__anext__())
        await asyncio.to_thread(sandbox.start)
        assert [record.data for record in await waiting] == [b"later"]

    run(sandbox, work)


def test_a_url_needs_its_token_and_a_client_can_outlive_its_event_loop(tmp_path):
    token, deep = "a-token-for-these-tests", tmp_path / ("d" * 120)
    deep.mkdir()
    config = f"listen = '127.0.0.1:0'\n[token.t]\nvalue = '{token}'\nadmin = true"
    with Sandbox(deep, config=config) as sandbox:
        url = "http://" + re.search(r"listening address=(\S+)", sandbox.log_file.read_text())[1]
        with pytest.raises(fanlog.UnauthorizedError):
            asyncio.run(fanlog.AsyncClient(url).status())
        for client in fanlog.AsyncClient(url, token=token), fanlog.AsyncClient(sandbox.data_dir):
            for data in b"\xff" * 900_000, b"":
                sandbox.put(data)
                assert asyncio.run(next_data(client.cursor("c"))) == [data]


def test_a_window_is_acknowledged_whole(sandbox):
    async def work(cursor):
        windows = cursor.windows(0.3)
        async for window in windows:
            assert [record.data for record in window] == [b"a", b"b", b"c"]
            await window.ack()
            break

    run(sandbox, work)
    assert sandbox.client.status()["cursors"][0]["lag_records"] == 0
