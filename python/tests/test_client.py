import dataclasses
import gzip
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from datetime import datetime, timezone
from itertools import islice

import pytest

import fanlog
from fanlog.testing import Sandbox

TOKEN = "a-token-for-these-tests"


def data(batch):
    return [record.data for record in batch.records]


@pytest.fixture
def cursor(fanlog_sandbox):
    for text in "abc":
        fanlog_sandbox.put(text)
    return fanlog_sandbox.client.cursor("c")


def test_a_record_has_its_exact_bytes_and_its_place(fanlog_sandbox):
    number = fanlog_sandbox.put(b"\xff\x00", key="é")
    fanlog_sandbox.put('{"a": 1}')
    first, second = fanlog_sandbox.client.cursor("c").fetch()
    assert (first.data, first.partition_key, first.sequence_number) == (b"\xff\x00", "é", number)
    assert abs(datetime.now(timezone.utc) - first.arrival_time).total_seconds() < 600
    assert second.json() == {"a": 1}


def test_leaving_the_block_acknowledges(cursor):
    with next(cursor) as batch:
        assert [record.data for record in batch] == [b"a", b"b", b"c"]
    assert cursor.fetch(timeout=0.2) is None


def test_an_exception_gives_the_batch_back_and_shows_in_status(cursor, fanlog_sandbox):
    with pytest.raises(ValueError), next(cursor):
        raise ValueError("no \udcff database" * 10_000)
    stall = fanlog_sandbox.client.status()["processors"][0]["stalls"][0]
    assert stall["error"].startswith("ValueError: no ? database")
    again = next(cursor)
    assert (again.attempt, data(again)) == (2, [b"a", b"b", b"c"])


def test_an_interrupt_acknowledges_nothing_since_the_work_may_not_be_committed(cursor):
    with pytest.raises(KeyboardInterrupt), next(cursor) as batch:
        list(batch)
        raise KeyboardInterrupt
    assert data(next(cursor)) == [b"a", b"b", b"c"]


def test_leaving_in_the_middle_of_the_loop_loses_nothing(cursor):
    with next(cursor) as batch:
        for record in batch:
            if record.data == b"b":
                break
    assert data(next(cursor)) == [b"b", b"c"]


def test_leaving_before_the_loop_acknowledges_nothing_and_warns(cursor, caplog):
    with next(cursor) as batch:
        assert batch.records[2] in batch.records
    assert "comes again" in caplog.text
    assert data(next(cursor)) == [b"a", b"b", b"c"]


def test_a_loop_over_records_counts_as_one_over_the_batch(cursor, caplog):
    with next(cursor) as batch:
        for record in batch.records:
            if record.data == b"b":
                break
    with next(cursor) as batch:
        assert data(batch) == [b"b", b"c"]
    assert (cursor.fetch(timeout=0.2), caplog.text) == (None, "")


def test_a_loop_inside_the_loop_does_not_finish_the_batch(cursor):
    with next(cursor) as batch:
        for record in batch:
            assert len(list(batch.records)) == 3
            if record.data == b"b":
                break
    assert data(next(cursor)) == [b"b", b"c"]


def test_an_ack_inside_the_loop_covers_what_was_handed_out_and_the_loop_goes_on(cursor):
    with pytest.raises(ValueError), next(cursor) as batch:
        for record in batch:
            if record.data == b"c":
                raise ValueError
            batch.ack()
    with next(cursor) as batch:
        assert batch.attempt == 2
        for record in batch:
            assert record.data == b"c"
            batch.ack()
    assert cursor.fetch(timeout=0.2) is None


def test_an_ack_inside_the_loop_outlives_the_server(cursor, fanlog_sandbox):
    batch = next(cursor)
    loop = iter(batch)
    next(loop)
    batch.ack(durable=True)
    fanlog_sandbox.stop()
    fanlog_sandbox.start()
    assert data(next(cursor)) == [b"b", b"c"]


def test_an_ack_after_a_break_leaves_the_records_that_were_not_handed_out(cursor):
    batch = next(cursor)
    for _ in batch:
        break
    batch.ack()
    assert data(next(cursor)) == [b"b", b"c"]


@pytest.mark.parametrize("take", [lambda it: it[:2], lambda it: (it[i] for i in range(2))])
def test_an_ack_covers_only_what_was_taken_by_index_or_slice(cursor, take):
    with pytest.raises(ValueError), next(cursor) as batch:
        for record in take(batch.records):
            if record.data == b"b":
                raise ValueError
            batch.ack()
    assert data(next(cursor)) == [b"b", b"c"]


def test_an_ack_after_records_from_the_end_asks_for_a_count(cursor):
    batch = next(cursor)
    with pytest.raises(fanlog.InvalidInputError, match="give ack"):
        for _ in reversed(batch.records):
            batch.ack()
    batch.ack(len(batch))
    assert cursor.fetch(timeout=0.2) is None


def test_records_go_to_another_process_as_a_tuple(cursor):
    batch = next(cursor)
    assert pickle.loads(pickle.dumps(batch.records)) == tuple(batch)


def test_a_window_gathers_records_that_come_one_by_one(fanlog_sandbox):
    cursor = fanlog_sandbox.client.cursor("c", max_records=2, batch_window=5)
    fanlog_sandbox.put("a")
    assert cursor.fetch(timeout=0.2) is None
    fanlog_sandbox.put("b")
    batch = next(cursor)
    assert (batch.attempt, data(batch)) == (1, [b"a", b"b"])


def test_only_the_latest_loop_counts_and_one_that_never_starts_finishes_nothing(cursor, caplog):
    with next(cursor) as batch:
        assert len(list(batch)) == 3
        assert list(islice(batch, 0)) == []
    assert "first record" in caplog.text
    assert data(next(cursor)) == [b"a", b"b", b"c"]


def test_a_generator_that_is_closed_keeps_what_was_finished(cursor):
    def records():
        for batch in cursor:
            with batch:
                yield from batch

    reader = records()
    assert len(list(islice(reader, 2))) == 2
    reader.close()
    assert data(next(cursor)) == [b"b", b"c"]


def test_a_loop_that_moves_on_keeps_its_lease(fanlog_sandbox):
    for number in range(12):
        fanlog_sandbox.put(str(number))
    batch = fanlog_sandbox.client.cursor("c", lease=3).fetch()
    for _ in batch:
        time.sleep(0.3)
    batch.ack()
    assert fanlog_sandbox.client.status()["cursors"][0]["lag_records"] == 0


def test_a_sandbox_does_not_outlive_a_test_that_is_killed(tmp_path):
    script = (
        "import fanlog.testing, os, pathlib, sys\n"
        "with fanlog.testing.Sandbox(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    )
    # The simulator has this stderr too, so it is read until that has gone.
    killed = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, timeout=60, check=False
    )
    assert killed.returncode == -9
    while (tmp_path / "data/fanlog.sock").exists():
        time.sleep(0.05)


def test_a_record_becomes_a_dead_letter_and_the_rest_go_on(cursor, fanlog_sandbox):
    with next(cursor) as batch:
        letter = batch.dead_letter(batch.records[1], KeyError("total"))
        batch.ack(len(batch))
    assert "KeyError" in (fanlog_sandbox.data_dir / f"dead-letters/c/{letter}.json").read_text()
    assert cursor.fetch(timeout=0.2) is None


def test_a_late_batch_comes_again_unless_it_is_extended(cursor, fanlog_sandbox, caplog):
    with fanlog_sandbox.client.cursor("c", lease=0.001).fetch() as late:
        time.sleep(0.1)
    assert "may come again" in caplog.text
    with pytest.raises(fanlog.BatchExpiredError):
        late.ack()
    batch = next(cursor)
    batch.extend(0.001)
    assert data(next(cursor)) == data(batch)


def test_iterating_waits_through_a_restart(cursor, fanlog_sandbox):
    next(cursor).ack(durable=True)
    fanlog_sandbox.stop()
    with pytest.raises(fanlog.UnavailableError):
        cursor.fetch()
    fanlog_sandbox.put("later")
    restart = threading.Timer(0.3, fanlog_sandbox.start)
    restart.start()
    assert data(next(cursor)) == [b"later"]
    restart.join()


def test_a_connection_that_the_server_has_closed_is_replaced(cursor, fanlog_sandbox):
    other = fanlog.Client(fanlog_sandbox.data_dir)
    other.status()
    fanlog_sandbox.stop()
    fanlog_sandbox.start()
    assert other.status()["log"]["records"] == 3


def test_a_forked_process_leaves_its_parents_connections_alone(cursor, fanlog_sandbox):
    if (child := os.fork()) == 0:
        try:
            fanlog_sandbox.client.cursor("idle", filters={"partitionKey": ["none"]}).fetch(1)
        finally:
            os._exit(0)
    time.sleep(0.2)
    assert fanlog_sandbox.client.status()["log"]["records"] == 3
    os.waitpid(child, 0)


def test_records_are_decoded_and_filtered(fanlog_sandbox):
    for text in (b'{"type": "order"}', b'{"type": "refund"}'):
        fanlog_sandbox.put(gzip.compress(text))
    fanlog_sandbox.put("plain")
    options = {"decode": "gzip", "filters": [{"data": {"type": ["refund"]}}]}
    strict = fanlog_sandbox.client.cursor("strict", **options)
    with next(strict) as batch:
        assert data(batch) == [b'{"type": "refund"}']
    with pytest.raises(fanlog.UndecodableError):
        next(strict)
    with next(fanlog_sandbox.client.cursor("strict", skip_undecodable=True, **options)) as batch:
        assert list(batch) == []
    assert strict.fetch(timeout=0.2) is None


def test_a_url_needs_its_token_and_errors_have_types(tmp_path):
    config = (
        f"listen = '127.0.0.1:0'\n[token.t]\nvalue = '{TOKEN}'\nadmin = true\n"
        "[processor.taken]\nkcl = ['cat']"
    )
    deep = tmp_path / ("d" * 120)
    deep.mkdir()
    with Sandbox(deep, shards=2, config=config) as sandbox:
        url = "http://" + re.search(r"listening address=(\S+)", sandbox.log_file.read_text())[1]
        with pytest.raises(fanlog.UnauthorizedError):
            next(fanlog.Client(url).cursor("c"))
        with fanlog.Client(url, token=TOKEN + "\n") as client:
            assert client.cursor("c").fetch(timeout=0) is None
            with pytest.raises(fanlog.CursorInUseError):
                next(client.cursor("taken"))
            with pytest.raises(fanlog.InvalidInputError):
                next(client.cursor("a/../b"))
    with pytest.raises(fanlog.InvalidInputError) as refusal:
        fanlog.Client(url, token="secret\nvalue")
    assert "secret" not in str(refusal.value)


def test_a_sandbox_that_cannot_start_says_why(tmp_path):
    with pytest.raises(fanlog.FanlogError, match="max_disk"), Sandbox(tmp_path, config="max_dsk=1"):
        pass


def test_a_record_of_a_batch_is_like_one_that_was_made_by_hand(fanlog_sandbox):
    sent = [(b"", "a"), (b"two\nlines\xff", 'a "key"\n\u00e9')]
    for data, key in sent:
        fanlog_sandbox.put(data, key=key)
    records = list(fanlog_sandbox.client.cursor("c", max_records=2, batch_window=5).fetch())
    copies = pickle.loads(pickle.dumps(records))
    assert [(record.data, record.partition_key) for record in copies] == sent
    assert records == [fanlog.Record(**dataclasses.asdict(record)) for record in records]
    assert abs(records[0].arrival_time.timestamp() - time.time()) < 60
    with pytest.raises(dataclasses.FrozenInstanceError):
        records[0].shard_id = "another"


def test_each_shard_that_fails_waits_longer_and_longer(tmp_path):
    with Sandbox(tmp_path, shards=4) as sandbox:
        for key in range(20):
            sandbox.put("x", key=str(key))
        cursor, attempts, end = sandbox.client.cursor("c"), {}, time.monotonic() + 2
        while time.monotonic() < end or len(attempts) < 4:
            batch = next(cursor)
            attempts[batch.shard_id] = batch.attempt
            batch.give_back("the database is down")
        assert max(attempts.values()) < 12
