"""Writes a stream to S3 as compressed files, one for every five minutes or 64 MiB.

    python3 archive.py ./data my-bucket [SECONDS]

A file has a record a line, so the records should be JSON or other text with no newlines. A window
is acknowledged only once its file is stored. If this program dies in between, those records come
again and are in two files.
"""

import gzip
import sys
import uuid

import boto3  # type: ignore[import-untyped]

import fanlog


def main(address: str, bucket: str, seconds: str = "300") -> None:
    s3 = boto3.client("s3")
    cursor = fanlog.Client(address).cursor("archive", max_records=10_000)
    for window in cursor.windows(float(seconds)):
        body = b"".join(record.data + b"\n" for record in window)
        # A window that comes again can have other records, so it must not replace the first file.
        key = f"{window.records[0].arrival_time:%Y/%m/%d/%H}/{uuid.uuid4()}.gz"
        s3.put_object(Bucket=bucket, Key=key, Body=gzip.compress(body))
        window.ack()


if __name__ == "__main__":
    main(*sys.argv[1:])
