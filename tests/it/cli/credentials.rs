//! Profiles and roles, for Kinesis and for DynamoDB.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use fanlog::sim::Fault;
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;

use super::World;
use super::fleet_commands::{FLEET, fleet};

pub const ROLE: &str = "arn:aws:iam::999999999999:role";
const EXPIRY: &str = "2100-01-01T00:00:00Z";

/// Serves STS, whose keys are named after the role. Gives each request's signature and form.
/// The keys of the role `brief` are always about to expire.
pub fn serve_sts(world: &mut World) -> Arc<Mutex<Vec<String>>> {
    let listener = world.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    world.home.env.insert("AWS_ENDPOINT_URL_STS", url);
    let requests = Arc::<Mutex<Vec<String>>>::default();
    let noted = requests.clone();
    let answer = move |request: http::Request<hyper::body::Incoming>| {
        let noted = noted.clone();
        async move {
            let (head, body) = request.into_parts();
            let form = String::from_utf8(body.collect().await?.to_bytes().into()).unwrap();
            let role = form.split("role%2F").nth(1).unwrap().split('&').next().unwrap();
            let soon = jiff::Timestamp::now() + std::time::Duration::from_secs(120);
            let expiry = if role == "brief" { soon.to_string() } else { EXPIRY.into() };
            let reply = format!(
                "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{role}</AccessKeyId>\
                 <SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>\
                 {expiry}</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
            );
            noted.lock().push(format!("{:?} {form}", head.headers["authorization"]));
            hyper::Result::Ok(http::Response::new(Full::new(bytes::Bytes::from(reply))))
        }
    };
    world.runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (socket, service) =
                (hyper_util::rt::TokioIo::new(socket), hyper::service::service_fn(answer.clone()));
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(socket, service),
            );
        }
    });
    requests
}

fn keys_used(world: &World) -> Vec<String> {
    let calls = world.kinesis.calls();
    let keys: BTreeSet<_> =
        calls.iter().filter_map(|it| Some(it.access_key_id()?.to_owned())).collect();
    keys.into_iter().collect()
}

fn use_profiles(world: &mut World, profiles: &str) {
    let config = world.file("config", profiles);
    world.home.env.insert("AWS_CONFIG_FILE", config.display().to_string());
}

fn process_output(key: &str) -> String {
    format!(
        r#"{{"Version":1,"AccessKeyId":"{key}","SecretAccessKey":"s","Expiration":"{EXPIRY}"}}"#
    )
}

#[test]
fn a_profile_assumes_one_role_for_kinesis_and_another_for_dynamodb() {
    let (mut world, _dynamo) = fleet(1);
    let sts = serve_sts(&mut world);
    use_profiles(&mut world, "[profile team]\naws_access_key_id = team\naws_secret_access_key = s");
    let roles = format!("--role-arn {ROLE}/reader --external-id x1 --lease-role-arn {ROLE}/keeper");
    world.run(&format!("{FLEET} --profile team {roles}")).stop();
    assert_eq!(keys_used(&world), ["reader"]);
    let sts = sts.lock();
    assert!(sts.iter().all(|it| it.contains("Credential=team/")), "{sts:?}");
    assert!(sts.iter().all(|it| it.contains("reader") == it.contains("ExternalId=x1")), "{sts:?}");
    assert!(sts.iter().any(|it| it.contains("keeper")), "{sts:?}");
    world.start("run --profile absent --lease-time 1s").finish().failed(&["absent"]);
}

#[test]
fn kcls_providers_and_an_imports_flags_choose_the_same_way() {
    let (mut world, dynamo) = fleet(1);
    let sts = serve_sts(&mut world);
    dynamo.create_table("app", "leaseKey");
    let properties = format!(
        "applicationName = app\nexecutableName = sh\n\
         AwsCredentialsProvider = StsAssumeRoleCredentialsProvider|{ROLE}/reader|mine\n\
         AwsCredentialsProviderDynamoDB = StsAssumeRoleCredentialsProvider|{ROLE}/keeper|mine"
    );
    world.file("app.properties", properties);
    world.run("--kcl-properties app.properties").stop();
    assert_eq!(
        sts.lock().iter().filter(|it| it.contains("keeper&RoleSessionName=mine")).count(),
        1
    );

    sts.lock().clear();
    let flags = format!("--role-arn {ROLE}/reader --lease-role-arn none");
    world.start(&format!("cursor import a --from-kcl app {flags}")).finish().failed(&["no leases"]);
    assert_eq!((keys_used(&world), sts.lock().len()), (vec!["reader".into()], 1));
}

#[test]
fn a_fleet_waits_for_slow_credentials_and_aws_login_has_them_from_the_cli() {
    let (mut world, _dynamo) = fleet(1);
    let cli =
        format!("#!/bin/sh\nsleep 4; echo \"$*\" >>asked; echo '{}'", process_output("session"));
    std::fs::set_permissions(world.file("aws", cli), PermissionsExt::from_mode(0o755)).unwrap();
    use_profiles(&mut world, "[default]\nlogin_session = arn:aws:iam::999999999999:user/me");
    let path = format!("{}:{}", world.folder.path().display(), world.env["PATH"]);
    world.home.env.insert("PATH", path);
    world.home.env.retain(|name, _| !name.contains("ACCESS_KEY"));
    world.put(3);
    let _run = world.run(FLEET);
    world.check(&world.ok("consume --cursor a --limit 3").data());
    assert_eq!(keys_used(&world), ["session"]);
    assert_eq!(
        world.lines("asked")[0],
        "configure export-credentials --format process --profile=default"
    );
}

#[test]
fn check_tries_again_once_it_has_been_told_that_its_clock_is_wrong() {
    let world = World::new(1);
    let refusal =
        Fault::error("InvalidSignatureException").message("Signature expired: 20260301T020000Z");
    world.kinesis.inject(refusal.times(1));
    world.ok("check --stream orders");
}
