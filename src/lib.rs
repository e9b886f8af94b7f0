//! Reads Amazon Kinesis with enhanced fan-out into a local write-ahead log.
