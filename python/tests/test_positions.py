import gzip
import subprocess

import pytest

import fanlog
from fanlog.testing import _binary


def take(cursor):
    with next(cursor) as batch:
        return [record.data for record in batch], batch.position


def test_a_cursor_goes_on_from_stored_positions_whatever_was_acknowledged(fanlog_sandbox):
    client = fanlog_sandbox.client
    for text in "abc":
        fanlog_sandbox.put(text)
    first = client.cursor("c", max_records=1, start_after=[])
    (_, after_a), (_, after_b) = take(first), take(first)
    assert take(client.cursor("c", start_after=[after_a]))[0] == [b"b", b"c"]
    assert take(client.cursor("c", start_after=[]))[0] == [b"a", b"b", b"c"]
    assert take(client.cursor("new", start_after=[after_b]))[0] == [b"c"]


def test_a_batch_that_was_done_is_not_handed_out_again_if_its_ack_was_lost(fanlog_sandbox):
    fanlog_sandbox.put("a")
    cursor = fanlog_sandbox.client.cursor("c", start_after=[])
    with next(cursor) as batch:
        assert len(list(batch)) == 1
        batch.extend(0.001)
        fanlog_sandbox.stop()
        fanlog_sandbox.start()
    assert fanlog_sandbox.client.status()["cursors"][0]["lag_records"] == 1
    fanlog_sandbox.put("b")
    assert take(cursor)[0] == [b"b"]


@pytest.mark.parametrize("stored", ["text", [("row",)], ["{}"], ['{"shard_id": "s"}'] * 2])
def test_what_is_no_list_of_positions_is_refused(stored):
    with pytest.raises(fanlog.InvalidInputError, match="start_after"):
        fanlog.Client("data").cursor("c", start_after=stored)


def test_nothing_is_handed_out_twice_however_often_the_cursor_goes_back(fanlog_sandbox):
    for data in [b"not gzip", gzip.compress(b"a"), gzip.compress(b"b")]:
        fanlog_sandbox.put(data)
    client, got = fanlog_sandbox.client, []
    options = {"decode": "gzip", "skip_undecodable": True, "max_records": 1}
    cursor = client.cursor("c", start_after=[], **options)
    seek = [_binary(), "cursor", "seek", "c", "--to", "oldest", "--yes"]
    for _ in range(3):
        while batch := cursor.fetch(0.3):
            with batch:
                got += [record.data for record in batch]
        assert got == [b"a", b"b"]
        where = ["--data-dir", fanlog_sandbox.data_dir]
        subprocess.run(seek + where, env=fanlog_sandbox.env, check=True)
