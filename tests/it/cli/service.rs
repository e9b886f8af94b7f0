//! A fleet as one service: workers that listen, behind a balancer that has no stickiness.

mod clients;
mod commands;
mod dashboard;
mod endpoint;
mod pulling;
mod relay;
mod storm;
mod table;
mod trust;
mod upgrade;

use std::time::Duration;

use relay::Relay;
use serde_json::Value;

use super::http::{Api, TOKEN};
use super::{Finished, Home, Process, World, until};
use crate::dynamo::Dynamo;

const BOTH: &str = "--listen 127.0.0.1:0 --kinesis-listen 127.0.0.1:0 --token-file token";
const API_ONLY: &str = "--listen 127.0.0.1:0 --token-file token";

struct Service {
    world: World,
    dynamo: Dynamo,
    /// Each worker's `fanlog.toml`, after its lease table.
    config: String,
    /// Each worker's flags, but for those of its listeners.
    flags: String,
    /// The balancers, in front of the API and of the Kinesis endpoint.
    api: Relay,
    endpoint: Relay,
}

struct Worker {
    process: Process,
    home: Home,
    api: Api,
    endpoint: String,
    /// The way by which other workers reach it.
    way_in: Relay,
}

impl Service {
    fn new(shards: usize) -> Self {
        Self::of(World::new(shards))
    }

    fn of(world: World) -> Self {
        let (api, endpoint) = (Relay::start(&world), Relay::start(&world));
        let flags = "--stream orders --max-disk 32MiB".into();
        Self { world, dynamo: Dynamo::start(), config: String::new(), flags, api, endpoint }
    }

    fn home(&self) -> Home {
        let mut home = Home::new(self.world.kinesis.endpoint_url());
        home.program.clone_from(&self.world.program);
        home.use_test_tools();
        home.env.insert("AWS_ENDPOINT_URL_DYNAMODB", self.dynamo.main.url());
        home.file("token", TOKEN);
        home.file("fanlog.toml", format!("lease_table = 'leases'\n{}", self.config));
        home
    }

    /// Starts a worker with these flags for its listeners, and puts it behind the balancers.
    fn worker_in(&self, home: Home, listeners: &str) -> Worker {
        let way_in = Relay::start(&self.world);
        let advertise = if listeners.is_empty() {
            String::new()
        } else {
            format!(" --advertise {}", way_in.address)
        };
        let process = home
            .run_with(format!("--config fanlog.toml {} {listeners}{advertise}", self.flags).trim());
        let log = process.stderr();
        let address = |of: &str| Some(log.split(of).nth(1)?.split_whitespace().next()?.to_owned());
        let (api, endpoint) = (address("listening address="), address("Kinesis's API address="));
        way_in.add(api.clone().or(endpoint.clone()));
        self.api.add(api.clone());
        self.endpoint.add(endpoint.clone());
        Worker {
            process,
            home,
            api: Api(api.unwrap_or_default()),
            endpoint: endpoint.unwrap_or_default(),
            way_in,
        }
    }

    fn worker(&self, listeners: &str) -> Worker {
        self.worker_in(self.home(), listeners)
    }

    /// Starts a worker for each of `listeners`, and waits until all have their shares.
    fn start<const N: usize>(&self, listeners: [&str; N]) -> [Worker; N] {
        let workers = listeners.map(|listeners| self.worker(listeners));
        self.await_settled(&workers);
        workers
    }

    /// Waits until each sees just these workers, with the open shards shared evenly among them.
    #[track_caller]
    fn await_settled(&self, workers: &[Worker]) {
        let is_settled = |worker: &Worker| {
            let (fleet, shards) = (worker.fleet(), self.world.stream.open_shards().len() as u64);
            let open = fleet["workers"].as_array().unwrap().iter();
            let open = Vec::from_iter(open.map(|it| it["open_shards"].as_u64().unwrap()));
            open.len() == workers.len()
                && open.iter().sum::<u64>() == shards
                && open.iter().all(|&count| {
                    count.abs_diff(shards / open.len() as u64) <= 1
                        && count >= shards / open.len() as u64
                })
        };
        until("the shards to be shared", || {
            std::thread::sleep(Duration::from_millis(100));
            workers.iter().all(is_settled)
        });
    }

    fn balancer(&self) -> Api {
        Api(self.api.address.clone())
    }

    fn endpoint_url(&self) -> String {
        format!("http://{}/{TOKEN}", self.endpoint.address)
    }

    /// Starts a command on a machine that has only the balancer's URL and a token.
    fn command_with(&self, token: &str, words: &str) -> Process {
        let mut command = self.world.command(&self.world.program);
        command
            .env("FANLOG_URL", format!("http://{}", self.api.address))
            .env("FANLOG_TOKEN", token);
        Process::start_into_file(command.args(words.split(' ')))
    }

    #[track_caller]
    fn ok(&self, words: &str) -> Finished {
        self.command_with(TOKEN, words).finish().ok()
    }

    /// How often Kinesis has been called so.
    fn calls(&self, operation: &str) -> usize {
        self.world.kinesis.calls().iter().filter(|call| call.operation() == operation).count()
    }
}

impl Worker {
    fn fleet(&self) -> Value {
        self.home.status()["fleet"].take()
    }

    fn name(&self) -> String {
        self.fleet()["worker"].as_str().unwrap().into()
    }

    /// One of the shards that it holds.
    fn a_shard(&self) -> String {
        let fleet = self.fleet();
        let lease =
            fleet["leases"].as_array().unwrap().iter().find(|it| it["worker"] == fleet["worker"]);
        lease.unwrap()["shard_id"].as_str().unwrap().into()
    }
}
