import threading

import pytest

import fanlog
from fanlog.testing import Sandbox


def data(window):
    return sorted(record.data for record in window)


def unread(sandbox):
    return sandbox.client.status()["cursors"][0]["lag_records"]


def test_a_window_has_many_batches_of_every_shard_and_is_acknowledged_together(tmp_path):
    with Sandbox(tmp_path, shards=3) as sandbox:
        sent = sorted(str(number).encode() for number in range(20))
        for text in sent:
            sandbox.put(text, key=text.decode())
        size = sum(map(len, sent))
        window = next(sandbox.client.cursor("c", max_records=1).windows(600, max_bytes=size))
        assert (data(window), unread(sandbox)) == (sent, 20)
        with pytest.raises(fanlog.CursorInUseError):
            sandbox.client.cursor("c").fetch()
        window.ack()
        assert unread(sandbox) == 0
        with pytest.raises(fanlog.BatchExpiredError):
            window.ack()


def test_a_window_that_is_not_acknowledged_comes_again(fanlog_sandbox, caplog):
    fanlog_sandbox.put("a")
    windows = fanlog_sandbox.client.cursor("c").windows(0.2)
    assert data(next(windows)) == data(next(windows)) == [b"a"]
    assert "call its ack()" in caplog.text
    windows.close()
    assert data(next(fanlog_sandbox.client.cursor("c").windows(0.2))) == [b"a"]


def test_a_restart_repeats_the_window_and_loses_nothing(fanlog_sandbox, caplog):
    fanlog_sandbox.put("a")
    windows = fanlog_sandbox.client.cursor("c").windows(600, max_bytes=1)
    window = next(windows)
    fanlog_sandbox.stop()
    window.ack()
    assert "may come again" in caplog.text
    restart = threading.Timer(0.3, fanlog_sandbox.start)
    restart.start()
    window = next(windows)
    restart.join()
    window.ack()
    assert (data(window), unread(fanlog_sandbox)) == ([b"a"], 0)
