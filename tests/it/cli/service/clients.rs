//! Clients that read a whole stream through a balancer, across a rolling restart of three workers,
//! a kill and a split.

use std::time::Duration;

use super::{BOTH, Service, Worker};
use crate::cli::from_kcl::Table;
use crate::cli::http::TOKEN;
use crate::cli::to_kcl::start_java;
use crate::cli::{Process, World, firsts, source, tool, until};

const PYTHON_CLIENT: &str = "import fanlog, sys
for batch in fanlog.Client(sys.argv[1]).cursor('python', max_records=5, lease=5):
    with batch:
        for record in batch:
            print(record.data.decode(), flush=True)";

impl Service {
    /// Takes a worker from behind the balancers, as they would once it has gone.
    pub(super) fn retire(&self, worker: Worker) -> (Process, crate::cli::Home) {
        self.api.remove(&worker.api.0);
        self.endpoint.remove(&worker.endpoint);
        (worker.process, worker.home)
    }
}

/// `got` gives each client's records so far.
fn deploy(
    service: &mut Service,
    workers: [Worker; 3],
    mut got: impl FnMut(&World) -> Vec<Vec<String>>,
) {
    let mut workers = Vec::from(workers);
    let mut keep_up = |world: &mut World| {
        world.put(30);
        let fewest = |got: &[Vec<String>]| got.iter().map(Vec::len).min().unwrap();
        // KCL takes its time over each step.
        while let had = fewest(&got(world))
            && had < world.sent.len()
        {
            until("the clients' next records", || fewest(&got(world)) > had);
        }
        got(world).iter().for_each(|got| world.check(got));
    };
    keep_up(&mut service.world);
    for turn in 0..3 {
        workers.push(service.worker(BOTH));
        service.world.put(30);
        if turn == 1 {
            service.world.stream.split(&workers[0].a_shard()).unwrap();
        }
        service.retire(workers.remove(0)).0.stop();
        keep_up(&mut service.world);
        service.await_settled(&workers);
    }
    service.world.put(30);
    std::thread::sleep(Duration::from_millis(20));
    service.retire(workers.remove(0)).0.kill();
    keep_up(&mut service.world);
}

#[test]
fn boto3_and_the_python_client_get_every_record_in_order() {
    let mut service = Service::new(4);
    let workers = service.start([BOTH; 3]);
    let python = |arguments: &[&str]| {
        let mut command = service.world.command(tool("bin/python"));
        command.env("AWS_ENDPOINT_URL_KINESIS", service.endpoint_url()).env("FANLOG_TOKEN", TOKEN);
        Process::start(command.env("PYTHONPATH", source("python")).arg("-B").args(arguments))
    };
    let boto3 = source("tests/peers/kinesis_client.py").display().to_string();
    let mut clients = [
        python(&[&boto3, "poll"]),
        python(&[&boto3, "fan-out"]),
        python(&["-c", PYTHON_CLIENT, &format!("http://{}", service.api.address)]),
    ];
    deploy(&mut service, workers, |_| {
        assert!(!clients.iter_mut().any(Process::has_exited), "a client has ended");
        let [poller, subscriber, puller] = clients.each_ref().map(|client| {
            let text = client.stdout();
            Vec::from_iter(
                text.split_inclusive('\n').filter_map(|it| Some(it.strip_suffix('\n')?.to_owned())),
            )
        });
        // Only a cursor repeats records after a kill.
        vec![poller, subscriber, firsts(puller.iter().map(String::as_str))]
    });
}

fn java(mode: &str) {
    let mut service = Service::new(4);
    let workers = service.start([BOTH; 3]);
    let table = Table::absent(&mut service.world);
    let _kcl = start_java(&service.world, &table, Some(&service.endpoint_url()), mode, "");
    deploy(&mut service, workers, |world| {
        vec![firsts(world.lines("out").iter().map(String::as_str))]
    });
}

#[test]
#[ignore = "takes minutes; scripts/check-release runs it"]
fn the_java_kcl_polls_through_a_deploy() {
    java("POLLING");
}

#[test]
#[ignore = "takes minutes; scripts/check-release runs it"]
fn the_java_kcl_subscribes_through_a_deploy() {
    java("FANOUT");
}
