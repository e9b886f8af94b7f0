//! Writes each record to SQLite exactly once, however often it is killed, and even if the data
//! directory is lost: each shard's position is stored in the transaction that stores its rows.
//!
//! ```sh
//! cargo run --example exactly_once -- STREAM DATA_DIR DATABASE
//! ```

use fanlog::{Batch, Consumer, Position};
use rusqlite::Connection;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Outcome {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [stream, dir, database] = &args[..] else {
        return Err("usage: exactly_once STREAM DATA_DIR DATABASE".into());
    };
    let mut database = Connection::open(database)?;
    // `orders` has no unique key: nothing but the positions keeps a row from being there twice.
    database.execute_batch(
        "PRAGMA journal_mode = WAL;
         CREATE TABLE IF NOT EXISTS orders (key TEXT, data BLOB);
         CREATE TABLE IF NOT EXISTS positions (shard TEXT PRIMARY KEY, position TEXT NOT NULL);",
    )?;

    let consumer = Consumer::builder(stream, dir).start().await?;
    let cursor = consumer.cursor("sqlite").max_batch_records(32);
    let mut cursor = cursor.start_after(positions(&database)?).open().await?;
    while let Some(batch) = cursor.recv().await? {
        tokio::task::block_in_place(|| store(&mut database, &batch))?;
        // This only lets the next batch out and frees the log's disk.
        batch.ack();
    }
    Ok(())
}

fn positions(database: &Connection) -> Outcome<Vec<Position>> {
    let mut query = database.prepare("SELECT position FROM positions")?;
    query.query_map([], |row| row.get::<_, String>(0))?.map(|text| Ok(text?.parse()?)).collect()
}

fn store(database: &mut Connection, batch: &Batch) -> rusqlite::Result<()> {
    let transaction = database.transaction()?;
    for record in batch.records() {
        let mut insert = transaction.prepare_cached("INSERT INTO orders VALUES (?, ?)")?;
        insert.execute((record.partition_key(), record.data()))?;
    }
    let position = (batch.shard_id(), batch.position().to_string());
    transaction.execute("REPLACE INTO positions VALUES (?, ?)", position)?;
    transaction.commit()
}
