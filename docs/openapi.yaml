openapi: 3.1.0
info:
  title: fanlog
  version: "1"
  description: >-
    Pulls records from a running fanlog, on the Unix socket `fanlog.sock` in its data directory or
    on the address given to `--listen`. On TCP every POST needs `Content-Type: application/json`,
    even with no body. Each path is also served under `/v1/streams/NAME/` in place of `/v1/`.
    http-api.md has the delivery rules and the limits.
servers:
  - url: http://127.0.0.1:7070
security:
  - {}
  - token: []

paths:
  /v1/cursors/{name}/fetch:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: fetch
      summary: Wait for the next batch of a cursor, which is created if it is new
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Fetch" }
      responses:
        "200":
          description: A batch. Its shard sends no other until it is settled or its lease ends.
          headers:
            Fanlog-Batch:
              description: The batch's id.
              schema: { type: string }
            Fanlog-Attempt:
              description: Which try this is, from 1.
              schema: { type: integer }
            Fanlog-Lease-Table:
              description: In a fleet, its table. Every route sends it.
              required: false
              schema: { type: string }
            Fanlog-Missing:
              description: Why some of a fleet's shards cannot be had here. A 204 has it too.
              required: false
              schema: { type: string }
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Batch" }
            application/x-ndjson:
              schema: { $ref: "#/components/schemas/Line" }
            application/x-fanlog-batch:
              schema: { type: string, format: binary }
        "204": { description: No batch came in time. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/batches/{id}/ack:
    parameters: [{ $ref: "#/components/parameters/Batch" }]
    post:
      operationId: ack
      summary: Acknowledge a batch, or its first records
      description: One that a seek or a handover has made void gets 409, of the kind `not_out`.
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Ack" }
      responses:
        "204": { description: Acknowledged. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/batches/{id}/return:
    parameters: [{ $ref: "#/components/parameters/Batch" }]
    post:
      operationId: returnBatch
      summary: Give a batch back, so that it comes again
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Return" }
      responses:
        "204": { description: Given back. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/batches/{id}/release:
    parameters: [{ $ref: "#/components/parameters/Batch" }]
    post:
      operationId: release
      summary: Let a held cursor's next batch come, and acknowledge this one later, whole
      description: >
        Each released batch needs its own acknowledgement. A shard's checkpoint stops at the first
        that has none, and the shard's children wait for it.
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Nothing" }
      responses:
        "204": { description: Released. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/batches/{id}/extend:
    parameters: [{ $ref: "#/components/parameters/Batch" }]
    post:
      operationId: extend
      summary: Start a batch's lease again from now
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Extend" }
      responses:
        "204": { description: Extended. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/batches/{id}/dead-letter:
    parameters: [{ $ref: "#/components/parameters/Batch" }]
    post:
      operationId: deadLetter
      summary: Make a dead letter of one record of a batch, which stays out
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/GiveUp" }
      responses:
        "200":
          description: The letter is on disk.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/DeadLetterId" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/hold:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: hold
      summary: Tie a cursor and its batches to this connection, until it closes
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Options" }
      responses:
        "204": { description: Held. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/flush:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: flush
      summary: Wait until an open cursor's acknowledgements are on disk
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Nothing" }
      responses:
        "204": { description: They are on disk. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors:
    get:
      operationId: listCursors
      summary: List the cursors and their lag
      responses:
        "200":
          description: Each cursor.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Cursors" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/seek:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: seek
      summary: Move a cursor, whoever holds it
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Seek" }
      responses:
        "200":
          description: What the move replays and skips.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/SeekPlan" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/positions:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    get:
      operationId: exportCursor
      summary: Give a cursor's acknowledged positions
      responses:
        "200":
          description: What `fanlog cursor export` prints.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Positions" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }
    post:
      operationId: importCursor
      summary: Move a cursor to these positions, and create it if it is new
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Positions" }
      responses:
        "200":
          description: What the move replays and skips.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/SeekPlan" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: createCursor
      summary: Create a cursor
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Create" }
      responses:
        "201":
          description: What it skips, counted from the log's oldest record.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/SeekPlan" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }
    delete:
      operationId: deleteCursor
      summary: Delete a cursor
      responses:
        "204": { description: Deleted. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/read:
    post:
      operationId: read
      summary: Stream records from the log, moving no cursor
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Read" }
      responses:
        "200":
          description: JSON lines. A failure on the way is the last line. The connection then closes.
          content:
            application/x-ndjson:
              schema: { $ref: "#/components/schemas/Line" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/streams:
    get:
      operationId: streams
      summary: Show the status of every stream
      parameters:
        - name: fleet
          in: query
          description: Whether to add up all of a fleet's workers.
          schema: { type: boolean, default: false }
      responses:
        "200":
          description: What `fanlog status --json` prints if there are several.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Streams" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/status:
    get:
      operationId: status
      summary: Show the log, the shards, the cursors and the gaps
      parameters:
        - name: fleet
          in: query
          description: Whether to add up all of a fleet's workers.
          schema: { type: boolean, default: false }
      responses:
        "200":
          description: What `fanlog status --json` prints.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Status" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/limit:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: limitCursor
      summary: Limit a cursor's rate, through restarts and in the whole fleet
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Limit" }
      responses:
        "204": { description: The limit holds. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/rename:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: renameCursor
      summary: Rename a cursor, first stopping any configured processor of that name
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Rename" }
      responses:
        "204": { description: Renamed. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/disown:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: disownCursor
      summary: Forget that a cursor is a processor's
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Nothing" }
      responses:
        "204": { description: It is nobody's. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/kcl:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: markKcl
      summary: Store what KCL's lease table says, as `cursor import` and `export` do
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/KclMark" }
      responses:
        "204": { description: Stored. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/pause:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: pauseCursor
      summary: Give a cursor no records until it is resumed, through restarts and in the whole fleet
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Nothing" }
      responses:
        "204": { description: Paused. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/resume:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: resumeCursor
      summary: End a pause
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Nothing" }
      responses:
        "204": { description: Resumed. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/replay:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: replay
      summary: Give a range of time to a running processor again, for as long as this request lasts
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Replay" }
      responses:
        "200":
          description: Progress, twice a second. The last line has `finished` or an `error`.
          content:
            application/x-ndjson:
              schema: { $ref: "#/components/schemas/Replayed" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/reload:
    post:
      operationId: reload
      summary: Read the configuration and the tokens again
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Reload" }
      responses:
        "200":
          description: What changed, or would.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Reloaded" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/isolate:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: isolate
      summary: Split the failing calls of a processor or pull client until one record of each fails alone
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Nothing" }
      responses:
        "200":
          description: The lanes that are then still stuck.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Isolated" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/set-aside:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: setAside
      summary: Make a dead letter of a record that a processor or pull client is stuck on
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/SetAside" }
      responses:
        "200":
          description: The letter is on disk, and the processor goes on.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/DeadLetter" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/dead-letters:
    get:
      operationId: listDeadLetterCursors
      summary: Name the cursors that have dead letters
      responses:
        "200":
          description: Their names.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/DeadLetterCursors" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/dead-letters:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    get:
      operationId: listDeadLetters
      summary: List a processor's dead letters, oldest record first
      responses:
        "200":
          description: Their ids.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/DeadLetterIds" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/dead-letters/{id}:
    parameters:
      - { $ref: "#/components/parameters/Cursor" }
      - { $ref: "#/components/parameters/DeadLetter" }
    get:
      operationId: getDeadLetter
      summary: Read a dead letter
      responses:
        "200":
          description: The record as it came, and why it failed.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/DeadLetter" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }
    delete:
      operationId: purgeDeadLetter
      summary: Delete a dead letter for good
      responses:
        "204": { description: Deleted. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/dead-letters/{id}/redrive:
    parameters:
      - { $ref: "#/components/parameters/Cursor" }
      - { $ref: "#/components/parameters/DeadLetter" }
    post:
      operationId: redriveDeadLetter
      summary: Give a dead letter to the running processor again, and delete it if that succeeds
      responses:
        "200":
          description: The handler was called.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Redriven" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/cursors/{name}/redrive:
    parameters: [{ $ref: "#/components/parameters/Cursor" }]
    post:
      operationId: redriveDeadLetters
      summary: Redrive up to 100 dead letters, in order
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/DeadLetterIds" }
      responses:
        "200":
          description: The handler was called for each.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Redrives" }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

  /v1/gaps/{id}/accept:
    parameters: [{ $ref: "#/components/parameters/Gap" }]
    post:
      operationId: acceptGap
      summary: Accept the loss that a gap stands for, so that cursors pass it
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                worker:
                  type: [string, "null"]
                  description: In a fleet, the worker that has the gap, if that may be another.
      responses:
        "204": { description: Accepted. }
        4XX: { $ref: "#/components/responses/Error" }
        5XX: { $ref: "#/components/responses/Error" }

components:
  securitySchemes:
    token: { type: http, scheme: bearer }

  parameters:
    DeadLetter: { name: id, in: path, required: true, schema: { type: string } }
    Cursor:
      name: name
      in: path
      required: true
      schema: { type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$" }
    Batch: { name: id, in: path, required: true, schema: { type: string } }
    Gap: { name: id, in: path, required: true, schema: { type: integer, minimum: 0 } }

  responses:
    Error:
      description: A refusal or a failure.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Problem" }

  schemas:
    Problem:
      type: object
      required: [kind, message]
      properties:
        kind:
          type: string
          description: What to branch on; http-api.md lists the kinds.
        message: { type: string }

    Nothing: { type: object, additionalProperties: false }
    Aggregates: { type: string, enum: [expand, expand-in-range, raw], default: expand }
    WhenFull: { type: string, enum: [refetch, block, skip] }
    Decode: { type: string, enum: [gzip, cloudwatch-logs] }
    Filters:
      type: array
      maxItems: 10
      items: { type: [object, string] }
      description: Lambda's filter patterns, each as an object or as a string of JSON. Any one admits a record.
    OnExhausted:
      type: string
      enum: [stop, skip]
      description: What to do at a record that does not decode. The default is to stop.
    LeaseMs: { type: integer, minimum: 1, maximum: 3600000 }
    Time: { type: string, format: date-time }
    Rate: { type: [integer, "null"], minimum: 1, maximum: 4294967295 }
    Names: { type: array, items: { type: string } }

    Options:
      type: object
      additionalProperties: false
      properties:
        aggregates: { $ref: "#/components/schemas/Aggregates" }
        on_gap: { type: string, enum: [stop, continue], default: stop }
        when_full: { $ref: "#/components/schemas/WhenFull" }
        unsynced:
          type: boolean
          default: true
          description: With false, a record is given only once it is synced.

    Fetch:
      type: object
      additionalProperties: false
      dependentRequired: { on_exhausted: [decode] }
      properties:
        max_records: { type: integer, minimum: 1 }
        wait_ms: { type: integer, minimum: 0, maximum: 60000, default: 20000 }
        batch_window_ms:
          type: integer
          minimum: 0
          maximum: 300000
          default: 0
          description: A batch that is not full waits for more records until its first is this old.
        lease_ms:
          $ref: "#/components/schemas/LeaseMs"
          description: 60000 by default; a held cursor's batches have no lease by default.
        base64: { type: boolean, default: false }
        packed:
          description: Asks for `application/x-fanlog-batch`, which http-api.md describes.
          type: boolean
          default: false
        decode: { $ref: "#/components/schemas/Decode" }
        filters: { $ref: "#/components/schemas/Filters" }
        on_exhausted: { $ref: "#/components/schemas/OnExhausted" }
        options: { $ref: "#/components/schemas/Options" }

    Ack:
      type: object
      additionalProperties: false
      properties:
        count:
          type: integer
          minimum: 0
          description: How many of `records`, all by default.
        keep:
          type: boolean
          default: false
          description: Whether the rest stay out under the same id. If not, they come again.
        durable:
          type: boolean
          default: false
          description: Whether to reply only once the acknowledgement is on disk.

    Rename:
      type: object
      additionalProperties: false
      required: [to]
      properties:
        to: { type: string, description: The new name. }

    KclMark:
      type: object
      additionalProperties: false
      minProperties: 1
      maxProperties: 1
      properties:
        taken_over: { $ref: "#/components/schemas/LeaseChecksums" }
        handed_back: { $ref: "#/components/schemas/LeaseChecksums" }

    LeaseChecksums:
      type: object
      additionalProperties: false
      required: [checkpoints, counters]
      properties:
        checkpoints: { type: integer, minimum: 0 }
        counters: { type: integer, minimum: 0 }

    Return:
      type: object
      additionalProperties: false
      properties:
        error: { type: [string, "null"], description: Why the client failed. Status shows it. }

    GiveUp:
      type: object
      additionalProperties: false
      required: [sequence_number, error]
      properties:
        sequence_number: { type: string, pattern: "^[0-9]+$" }
        sub_sequence_number:
          type: [integer, "null"]
          minimum: 0
          description: Needed if the batch has several records of that aggregate.
        error: { type: string }

    Extend:
      type: object
      additionalProperties: false
      properties:
        lease_ms:
          $ref: "#/components/schemas/LeaseMs"
          description: By default, the length that the lease last had.

    Read:
      type: object
      additionalProperties: false
      dependentRequired: { on_exhausted: [decode], from_sequence_number: [shard_id] }
      properties:
        shard_id: { type: string }
        partition_key: { type: string }
        from_sequence_number: { type: string, pattern: "^[0-9]+$" }
        since: { type: string, format: date-time, description: Arrived then or later. }
        until: { type: string, format: date-time, description: Arrived before then. }
        limit: { type: integer, minimum: 0 }
        follow: { type: boolean, default: false }
        base64: { type: boolean, default: false }
        aggregates: { $ref: "#/components/schemas/Aggregates" }
        decode: { $ref: "#/components/schemas/Decode" }
        filters: { $ref: "#/components/schemas/Filters" }
        on_exhausted: { $ref: "#/components/schemas/OnExhausted" }

    Batch:
      type: object
      required: [batch_id, attempt, shard_id, resent, position, records, skipped]
      properties:
        batch_id: { type: string }
        attempt: { type: integer, description: "Which try this is, from 1." }
        shard_id: { type: string }
        resent:
          type: boolean
          description: It is of a replay or a redrive, so acknowledging it does not move the cursor.
        position:
          oneOf: [{ $ref: "#/components/schemas/Position" }, { type: "null" }]
          description: Just after the last record, or null if it is resent. An import takes it.
        records: { type: array, items: { $ref: "#/components/schemas/Record" } }
        skipped: { type: array, items: { $ref: "#/components/schemas/Skipped" } }

    Record:
      type: object
      required: [shard_id, sequence_number, sub_sequence_number, partition_key, arrival_time]
      oneOf: [{ required: [data] }, { required: [data_base64] }]
      properties:
        shard_id: { type: string }
        sequence_number: { type: string }
        sub_sequence_number: { type: integer }
        partition_key: { type: [string, "null"] }
        explicit_hash_key: { type: string }
        arrival_time: { $ref: "#/components/schemas/Time" }
        data: { type: string }
        data_base64: { type: string, contentEncoding: base64 }

    Skipped:
      type: object
      required: [shard_id, sequence_number, sub_sequence_number, reason]
      properties:
        shard_id: { type: string }
        sequence_number: { type: string }
        sub_sequence_number: { type: integer }
        reason: { type: string }

    Line:
      description: One line of a reply in JSON lines.
      oneOf:
        - { $ref: "#/components/schemas/Record" }
        - type: object
          minProperties: 1
          maxProperties: 1
          additionalProperties: false
          properties:
            skipped: { $ref: "#/components/schemas/Skipped" }
            notice: { type: string }
            heartbeat: { type: boolean }
            error: { type: string }

    Cursors:
      type: object
      required: [cursors]
      properties:
        cursors: { type: array, items: { $ref: "#/components/schemas/CursorStatus" } }

    Target:
      oneOf:
        - { type: string, enum: [oldest, OLDEST, trim-horizon, trim_horizon, TRIM_HORIZON, latest, LATEST] }
        - type: object
          minProperties: 1
          maxProperties: 1
          additionalProperties: false
          properties:
            time: { $ref: "#/components/schemas/Time" }
            record:
              type: object
              description: This record comes next in its shard.
              additionalProperties: false
              required: [shard_id, sequence_number]
              properties:
                shard_id: { type: string }
                sequence_number: { type: string, pattern: "^[0-9]+$" }

    Create:
      type: object
      additionalProperties: false
      properties:
        at: { $ref: "#/components/schemas/Target", default: oldest }

    DryRun: { type: boolean, default: false, description: "Count, and change nothing." }

    Seek:
      type: object
      additionalProperties: false
      required: [to]
      properties:
        to: { $ref: "#/components/schemas/Target" }
        dry_run: { $ref: "#/components/schemas/DryRun" }

    Positions:
      type: object
      additionalProperties: false
      required: [positions]
      properties:
        cursor: { type: [string, "null"], description: Whose they were. An import ignores it. }
        positions: { type: array, items: { $ref: "#/components/schemas/Position" } }
        dry_run: { $ref: "#/components/schemas/DryRun" }
        start_after:
          type: boolean
          description: The client relies on getting no batch from before this import. A fleet refuses it.

    Position:
      type: object
      required:
        [stream_arn, stream_created, shard_id, type, sequence_number, sub_sequence_number, time]
      properties:
        stream_arn: { type: string }
        stream_created: { $ref: "#/components/schemas/Time" }
        shard_id: { type: string }
        type:
          type: string
          enum: [AFTER_SEQUENCE_NUMBER, AT_SEQUENCE_NUMBER, AT_TIMESTAMP, SHARD_START, SHARD_END]
        sequence_number: { type: [string, "null"] }
        sub_sequence_number: { type: [integer, "null"] }
        time: { $ref: "#/components/schemas/Time" }

    SeekCounts:
      type: object
      description: An aggregate counts as one record.
      required: [replayed, skipped, refetched, uncounted]
      properties:
        replayed: { type: integer }
        skipped: { type: integer }
        refetched: { type: integer, description: Replayed records that come from Kinesis. }
        uncounted: { type: boolean, description: "There can be more, which this log cannot count." }

    SeekPlan:
      $ref: "#/components/schemas/SeekCounts"
      required: [cursor, exists, fleet, shards]
      properties:
        cursor: { type: string }
        exists: { type: boolean, description: Whether the cursor existed before. }
        fleet: { type: boolean, description: Whether the move is for a whole fleet. }
        shards:
          type: array
          items:
            $ref: "#/components/schemas/SeekCounts"
            required: [shard_id]
            properties:
              shard_id: { type: string }
              worker: { type: [string, "null"], description: The other worker that has it. }

    Limit:
      type: object
      additionalProperties: false
      required: [max_records_per_second]
      properties:
        max_records_per_second: { $ref: "#/components/schemas/Rate", description: Null lifts it. }

    Replay:
      type: object
      additionalProperties: false
      required: [since, until]
      properties:
        since: { $ref: "#/components/schemas/Time" }
        until: { $ref: "#/components/schemas/Time" }
        max_records_per_second: { $ref: "#/components/schemas/Rate" }

    ReplayStatus:
      type: [object, "null"]
      required: [since, until, done_until, percent, handled_records]
      properties:
        since: { $ref: "#/components/schemas/Time" }
        until: { $ref: "#/components/schemas/Time" }
        done_until: { $ref: "#/components/schemas/Time", description: Every shard is done to here. }
        percent: { type: integer }
        handled_records: { type: integer }
        trouble: { $ref: "#/components/schemas/Trouble" }

    Replayed:
      $ref: "#/components/schemas/ReplayStatus"
      required: [stalls, finished, error]
      properties:
        stalls: { type: array, items: { $ref: "#/components/schemas/Stall" } }
        finished: { type: boolean }
        error: { type: [string, "null"] }

    Reload:
      type: object
      additionalProperties: false
      properties:
        dry_run: { type: boolean, default: false }
        restart: { $ref: "#/components/schemas/Names", description: Processors to restart anyway. }
        stop:
          $ref: "#/components/schemas/Names"
          description: Processors to stop until the next reload. If there are any, no file is read.
        local: { type: boolean, default: false, description: Leave the other workers alone. }

    Reloaded:
      type: [object, "null"]
      required:
        [applied, changes, started, stopped, restarted, finishing, needs_restart, other_workers]
      properties:
        applied: { type: boolean }
        changes:
          type: array
          items:
            type: object
            required: [setting, before, after]
            properties:
              setting: { type: string }
              before: { type: [string, "null"] }
              after: { type: [string, "null"] }
        started: { $ref: "#/components/schemas/Names" }
        stopped: { $ref: "#/components/schemas/Names" }
        restarted: { $ref: "#/components/schemas/Names" }
        finishing: { $ref: "#/components/schemas/Names", description: Those still in a call. }
        failures:
          type: array
          description: Why each processor that should have started has not. They are tried again.
          items: { type: string }
        needs_restart: { $ref: "#/components/schemas/Names" }
        streams:
          type: object
          required: [added, restarted, removed]
          properties:
            added: { type: array, items: { type: string } }
            restarted: { type: array, items: { type: string } }
            removed:
              type: array
              items:
                type: object
                required: [name, data_dir, is_billed]
                properties:
                  name: { type: string }
                  data_dir: { type: string, description: It is kept. }
                  is_billed:
                    type: boolean
                    description: Whether fanlog may have a consumer registered on it.
        other_workers:
          type: array
          items:
            type: object
            required: [worker, reloaded, error]
            properties:
              worker: { type: string }
              reloaded: { $ref: "#/components/schemas/Reloaded" }
              error: { type: [string, "null"] }

    Isolated:
      type: object
      required: [stalls]
      properties:
        stalls: { type: array, items: { $ref: "#/components/schemas/Stall" } }

    SetAside:
      type: object
      additionalProperties: false
      required: [shard_id, sequence_number]
      properties:
        shard_id: { type: string }
        sequence_number: { type: string, pattern: "^[0-9]+$" }
        sub_sequence_number:
          type: [integer, "null"]
          minimum: 0
          description: Needed if several records of one aggregate fail together.

    DeadLetterCursors:
      type: object
      required: [cursors]
      properties:
        cursors: { $ref: "#/components/schemas/Names" }

    DeadLetterId:
      type: object
      required: [id]
      properties:
        id: { type: string }

    DeadLetterIds:
      type: object
      required: [ids]
      properties:
        ids: { type: array, items: { type: string } }

    DeadLetter:
      $ref: "#/components/schemas/Record"
      required: [id, cursor, error, attempts, failed_at]
      properties:
        id: { type: string }
        cursor: { type: string }
        error: { type: string }
        attempts: { type: integer }
        failed_at: { $ref: "#/components/schemas/Time" }

    Redriven:
      type: object
      required: [error]
      properties:
        error: { type: [string, "null"], description: Null if the handler succeeded. }

    Redrives:
      type: object
      required: [errors]
      properties:
        errors: { type: array, items: { type: [string, "null"] }, description: Null for a success. }

    Configuration:
      type: [object, "null"]
      required: [loaded, trouble, needs_restart]
      properties:
        loaded: { $ref: "#/components/schemas/Time" }
        trouble: { $ref: "#/components/schemas/Trouble", description: A refused reload. }
        needs_restart: { $ref: "#/components/schemas/Names" }

    Streams:
      type: object
      required: [streams, configuration]
      properties:
        streams:
          type: array
          items:
            type: object
            required: [name, trouble, status]
            properties:
              name: { type: string }
              trouble:
                $ref: "#/components/schemas/Trouble"
                description: Why it has stopped, or could not be started. It is tried again.
              status:
                description: It is null while the stream's log is not open.
                oneOf: [{ type: "null" }, { $ref: "#/components/schemas/Status" }]
        configuration: { $ref: "#/components/schemas/Configuration" }

    Status:
      type: object
      description: This and its parts may gain fields.
      additionalProperties: true
      required:
        [stream_arn, mode, consumer_arn, trouble, log, shards, cursors, processors, gaps, fleet]
      properties:
        name: { type: string, description: What fanlog calls the stream. }
        stream_arn: { type: string }
        start:
          type: [string, "null"]
          format: date-time
          description: The time from which the log was set to read, or null for the trim horizon.
        mode: { type: [string, "null"], enum: [fan-out, polling, null] }
        consumer_arn: { type: [string, "null"] }
        trouble: { $ref: "#/components/schemas/Trouble" }
        warnings:
          type: array
          description: Faults that fanlog works around, such as damage in the log or a full listener.
          items: { $ref: "#/components/schemas/Trouble" }
        log: { $ref: "#/components/schemas/LogStatus" }
        shards: { type: array, items: { $ref: "#/components/schemas/ShardStatus" } }
        cursors: { type: array, items: { $ref: "#/components/schemas/CursorStatus" } }
        processors: { type: array, items: { $ref: "#/components/schemas/ProcessorStatus" } }
        clients:
          type: array
          description: Those that have read through the Kinesis endpoint in the last five minutes.
          items:
            type: object
            required: [name, shards, records, lag_ms]
            properties:
              trouble: { $ref: "#/components/schemas/Trouble" }
              name: { type: string }
              token: { type: [string, "null"], description: Its token's name. }
              shards: { type: integer }
              records: { type: integer }
              lag_ms: { type: integer }
        reads:
          type: array
          description: What each client has been sent. One is forgotten an hour or two after that.
          items:
            type: object
            required: [token, address, through, records, bytes]
            properties:
              token: { type: [string, "null"], description: Its token's name. }
              address: { type: string }
              through: { type: string, examples: [cursor billing, consumer app, poller Boto3, read] }
              records: { type: integer }
              bytes: { type: integer }
        gaps: { type: array, items: { $ref: "#/components/schemas/Gap" } }
        fleet: { $ref: "#/components/schemas/FleetStatus" }
        configuration: { $ref: "#/components/schemas/Configuration" }

    FleetStatus:
      type: [object, "null"]
      description: >-
        The whole fleet as this worker last read it, or null with no lease table. The rest of the
        status is then of this worker's shards, unless it is `combined`.
      required: [table, worker, has_lease, trouble, workers, leases, cursors]
      properties:
        table: { type: string }
        worker: { type: [string, "null"], description: "This worker's name, while it is one." }
        has_lease: { type: boolean, description: Without one this worker delivers nothing. }
        combined: { type: boolean, description: Whether the status adds up all workers. }
        left_out: { $ref: "#/components/schemas/Names", description: Workers that it lacks. }
        trouble: { $ref: "#/components/schemas/Trouble" }
        workers:
          type: array
          items:
            type: object
            required: [name, open_shards, closed_shards, leaving, cursors, lag_ms]
            properties:
              name: { type: string }
              address: { type: [string, "null"], description: Where the others reach it. }
              open_shards: { type: integer }
              closed_shards: { type: integer, description: Those that a cursor has not finished. }
              leaving: { type: boolean }
              cursors: { type: array, items: { type: string }, description: Those in use there. }
              lag_ms: { type: integer, description: The worst of any cursor in its shards. }
              problems:
                type: array
                items:
                  type: object
                  required: [summary, detail]
                  properties:
                    summary: { type: string }
                    detail: { type: [string, "null"] }
              more_problems: { type: integer, description: Those that only its own status shows. }
        leases:
          type: array
          description: Each shard that is open, or that a cursor has not finished.
          items:
            type: object
            required: [shard_id, open, worker]
            properties:
              shard_id: { type: string }
              open: { type: boolean }
              worker: { type: [string, "null"] }
        cursors:
          type: array
          items:
            type: object
            required: [name, lag_ms, unserved_shards]
            properties:
              name: { type: string }
              lag_ms: { type: integer, description: The worst in any shard. }
              unserved_shards: { type: integer, description: Shards in which nothing reads it. }
              failing_on: { $ref: "#/components/schemas/Names", description: Workers. }
              paused: { type: boolean }
              max_records_per_second: { $ref: "#/components/schemas/Rate" }

    Trouble:
      type: [object, "null"]
      required: [reason, attempts, since]
      properties:
        reason: { type: string }
        attempts: { type: integer }
        since: { $ref: "#/components/schemas/Time" }

    LogStatus:
      type: object
      required:
        [records, unsynced_records, unsynced_ms, syncs, appended_records, bytes, max_bytes,
         pinned_by, paused, paused_by, lag_ms, expires_in_ms]
      properties:
        records: { type: integer, description: Synced or not. }
        unsynced_records: { type: integer, description: Those that are not on disk yet. }
        unsynced_ms:
          type: integer
          description: How long the oldest record or acknowledgement has waited for the disk.
        syncs: { type: integer, description: How often the log has synced since it was opened. }
        appended_records: { type: integer, description: Deleted records included. }
        bytes: { type: integer }
        max_bytes: { type: [integer, "null"] }
        pinned_by:
          type: [string, "null"]
          description: The cursor that is furthest behind, of those that need records in the log.
        paused: { type: [string, "null"] }
        paused_by: { type: array, items: { type: string } }
        lag_ms: { type: [integer, "null"], description: The largest of the shards'. }
        expires_in_ms:
          type: [integer, "null"]
          description: How long Kinesis will still hold the oldest record that the log may lack.

    ShardStatus:
      type: object
      required:
        [shard_id, parents, starting_hash_key, ending_hash_key, state, delivering, silent_ms,
         trouble, lag_ms, records, last_sequence_number]
      properties:
        shard_id: { type: string }
        parents: { type: array, items: { type: string } }
        starting_hash_key: { type: string, pattern: "^[0-9]+$" }
        ending_hash_key: { type: string, pattern: "^[0-9]+$" }
        state:
          type: string
          enum:
            [stalled, retrying, paused, connecting, subscribed, polling, waiting, elsewhere,
             stopped, ended]
        delivering: { type: boolean, description: Whether its events come as often as they should. }
        silent_ms:
          type: [integer, "null"]
          description: The time since its last event; null unless this process should be reading it.
        trouble: { $ref: "#/components/schemas/Trouble" }
        lag_ms:
          type: [integer, "null"]
          description: How far the log is behind Kinesis. It grows while the shard is not delivering.
        records: { type: integer }
        appended_records: { type: integer, description: Deleted records included. }
        appended_bytes: { type: integer, description: Since this process began to read the shard. }
        last_sequence_number: { type: [string, "null"] }

    CursorStatus:
      type: object
      required:
        [name, in_use, unused, lag_records, missing_records, filtered_records, lag_ms,
         expires_in_ms, at_risk_shard_id, trouble, when_full]
      properties:
        name: { type: string }
        in_use: { type: boolean }
        unused: { type: boolean, description: Nothing has opened it since the start. }
        paused: { type: boolean }
        max_records_per_second: { $ref: "#/components/schemas/Rate" }
        lag_records: { type: integer }
        missing_records: { type: integer }
        filtered_records: { type: integer, description: Passed over by its filters since it was opened. }
        lag_ms:
          type: [integer, "null"]
          description: The age of its oldest unacknowledged record, or 0; null if that is unreadable.
        expires_in_ms:
          type: [integer, "null"]
          description: How long Kinesis will still hold that record.
        at_risk_shard_id:
          type: [string, "null"]
          description: That record's shard, once it has less than a quarter of the retention left.
        trouble: { $ref: "#/components/schemas/Trouble" }
        when_full: { $ref: "#/components/schemas/WhenFull" }

    ProcessorStatus:
      type: object
      required: [name, handled_records, failures, dead_letters, skipped_records, stalls, trouble]
      properties:
        name: { type: string }
        handled_records: { type: integer }
        failures: { type: integer }
        dead_letters: { type: integer }
        skipped_records: { type: integer }
        calls: { type: integer }
        call_time_us: { type: integer, description: How long those calls took together. }
        warnings: { type: array, items: { type: string }, description: These hold nothing up. }
        replay: { $ref: "#/components/schemas/ReplayStatus" }
        stalls: { type: array, items: { $ref: "#/components/schemas/Stall" } }
        trouble: { $ref: "#/components/schemas/Trouble" }

    Stall:
      type: object
      required: [kind, shard_id, sequence_number, sub_sequence_number, records, attempts, error, since]
      properties:
        kind: { type: string, enum: [retrying, stopped, dead-lettering] }
        replay: { type: boolean }
        shard_id: { type: string }
        sequence_number: { type: [string, "null"] }
        sub_sequence_number: { type: [integer, "null"] }
        records: { type: integer }
        attempts: { type: integer }
        error: { type: string }
        since: { $ref: "#/components/schemas/Time" }

    Gap:
      type: object
      required: [id, shard_id, cursor, after_sequence_number, from, to, reason, accepted]
      properties:
        id: { type: integer }
        shard_id: { type: string }
        cursor: { type: [string, "null"] }
        after_sequence_number: { type: [string, "null"] }
        from: { $ref: "#/components/schemas/Time" }
        to: { $ref: "#/components/schemas/Time" }
        reason: { type: string, enum: [expired, skipped] }
        accepted: { type: boolean }
        worker: { type: string, description: "In a combined status, the worker that has it." }
