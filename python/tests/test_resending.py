"""`fanlog replay` and `fanlog dead-letters redrive`, for a cursor that a client pulls."""

import json
import subprocess
import time

import pytest

import fanlog
from fanlog.testing import _binary

REPLAY = ["replay", "c", "--since", "1h ago", "--until", "now"]
REDRIVE = ["dead-letters", "redrive", "--cursor", "c"]


def start(sandbox, words):
    command = [_binary(), *words, "--data-dir", sandbox.data_dir]
    return subprocess.Popen(
        command, env=sandbox.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def output(command):
    return command.communicate(timeout=30)[0]


def letters(sandbox):
    listing = output(start(sandbox, ["dead-letters", "list", "--cursor", "c", "--json"]))
    return [json.loads(line) for line in listing.splitlines()]


def set_aside(sandbox, number):
    record = ["--shard", "0", "--sequence", number]
    return start(sandbox, ["dead-letters", "set-aside", "--cursor", "c", *record])


def data(records):
    return "".join(record.data.decode() for record in records)


def put(sandbox, texts):
    for text in texts:
        sandbox.put(text)
    # A replay ends before the millisecond that it calls `now`.
    time.sleep(0.01)


def read(cursor, count):
    got = ""
    while len(got) < count:
        with cursor.fetch(10) as batch:
            got += data(batch)
    return got


def test_a_replay_comes_in_order_in_the_clients_sizes_and_repeats_only_what_failed(fanlog_sandbox):
    put(fanlog_sandbox, "abcde")
    cursor = fanlog_sandbox.client.cursor("c", max_records=2)
    assert read(cursor, 5) == "abcde"

    replay = start(fanlog_sandbox, REPLAY)
    with cursor.fetch(10) as batch:
        assert (data(batch), batch.resent) == ("ab", True)
        with pytest.raises(fanlog.InvalidInputError, match="start_after"):
            batch.position  # noqa: B018
    with pytest.raises(ZeroDivisionError), cursor.fetch(10) as batch:
        assert data(batch) == "cd"
        raise ZeroDivisionError
    assert read(cursor, 3) == "cde"
    assert output(replay) == "Replayed to c: 5 records.\n"
    assert cursor.fetch(0.1) is None


def test_a_replay_does_not_move_the_cursor_past_unread_records(fanlog_sandbox):
    put(fanlog_sandbox, "a")
    cursor = fanlog_sandbox.client.cursor("c")
    live = cursor.fetch(10)
    replay = start(fanlog_sandbox, REPLAY)
    assert read(cursor, 1) == "a"
    assert "1 record." in output(replay)
    assert fanlog_sandbox.client.status()["cursors"][0]["lag_records"] == 1
    live.ack()


def test_a_letter_that_is_given_up_again_stays_and_one_that_is_handled_goes(fanlog_sandbox):
    put(fanlog_sandbox, "a")
    cursor = fanlog_sandbox.client.cursor("c")

    def give_up(reason):
        with cursor.fetch(10) as batch:
            for record in batch:
                batch.dead_letter(record, reason)

    give_up("first")
    redrive = start(fanlog_sandbox, REDRIVE)
    give_up("second")
    assert "Redriven: 0 of 1." in output(redrive)
    assert [(it["error"], it["attempts"]) for it in letters(fanlog_sandbox)] == [("second", 2)]

    redrive = start(fanlog_sandbox, REDRIVE)
    assert read(cursor, 1) == "a"
    assert (output(redrive), letters(fanlog_sandbox)) == ("Redriven: 1 of 1.\n", [])


@pytest.mark.parametrize("has_read", [True, False])
def test_storing_a_resent_batchs_position_moves_nothing(fanlog_sandbox, has_read):
    put(fanlog_sandbox, "ab")
    cursor = fanlog_sandbox.client.cursor("c", start_after=[], max_records=1)
    if has_read:
        assert read(cursor, 1) == "a"
    live = cursor.fetch(10)
    replay = start(fanlog_sandbox, REPLAY)
    for expected in "ab":
        with cursor.fetch(10) as batch:
            assert data(batch) == expected
    assert "2 records" in output(replay)
    live.give_back()
    again = fanlog_sandbox.client.cursor("c", start_after=[batch.position], max_records=1)
    assert read(again, 1) == ("b" if has_read else "a")


def test_a_window_ends_with_a_resent_batch_and_a_client_that_leaves_ends_the_replay(fanlog_sandbox):
    put(fanlog_sandbox, "ab")
    windows = fanlog_sandbox.client.cursor("c", max_records=1).windows(600, max_bytes=2)
    next(windows).ack()
    replay = start(fanlog_sandbox, REPLAY)
    window = next(windows)
    assert data(window) == "a"
    window.ack()
    assert data(next(windows)) == "b"
    windows.close()
    assert "to go on, use --since" in output(replay)
    assert "no client is reading c" in output(start(fanlog_sandbox, REPLAY))


def test_a_letter_that_the_client_skips_stays(fanlog_sandbox):
    number = fanlog_sandbox.put("not gzip")
    with pytest.raises(fanlog.UndecodableError):
        fanlog_sandbox.client.cursor("c", decode="gzip").fetch(10)
    assert set_aside(fanlog_sandbox, number).wait() == 0
    cursor = fanlog_sandbox.client.cursor("c", decode="gzip", skip_undecodable=True)
    redrive = start(fanlog_sandbox, REDRIVE)
    with cursor.fetch(10) as batch:
        assert (batch.resent, data(batch)) == (True, "")
    assert "Redriven: 0 of 1." in output(redrive)
    assert len(letters(fanlog_sandbox)) == 1


def test_the_cursor_and_its_replay_each_get_past_their_own_stuck_record(fanlog_sandbox):
    numbers = [fanlog_sandbox.put(text) for text in "ab"]
    cursor = fanlog_sandbox.client.cursor("c", max_records=1)
    assert read(cursor, 1) == "a"
    replay = start(fanlog_sandbox, REPLAY)
    while len(fanlog_sandbox.client.status()["processors"][0]["stalls"]) < 2:
        cursor.fetch(10).give_back("no")
    for number in reversed(numbers):
        assert set_aside(fanlog_sandbox, number).wait() == 0
    assert sorted(it["data"] for it in letters(fanlog_sandbox)) == ["a", "b"]
    replay.kill()
