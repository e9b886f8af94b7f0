//! A role for each processor.

use serde_json::{Value, json};

use super::children::{await_notes, function};
use super::credentials::{ROLE, serve_sts};
use super::destinations::{FUNCTION, Services};
use super::{World, until};

const NOTE_KEY: &str = "import boto3\nnote(boto3.Session().get_credentials().access_key)";

#[test]
fn children_have_their_processors_role_which_fanlogs_own_credentials_assume() {
    let mut world = World::new(1);
    let sts = serve_sts(&mut world);
    function(&mut world, NOTE_KEY, &format!("role_arn = '{ROLE}/billing'\nexternal_id = 'x1'"));
    world.put(1);
    let _run = world.run(&format!("--config fanlog.toml --from oldest --role-arn {ROLE}/reader"));
    assert_eq!(await_notes(&world, 1), ["billing"]);
    let asked = sts.lock().iter().find(|it| it.contains("billing")).cloned().unwrap();
    for part in ["Credential=test/", "ExternalId=x1", "RoleSessionName=fanlog-p"] {
        assert!(asked.contains(part), "{asked}");
    }
}

#[test]
fn a_childs_credentials_are_refreshed_before_they_expire_and_need_the_token() {
    let mut world = World::new(1);
    let sts = serve_sts(&mut world);
    let lines = "import boto3, requests\n\
                 keys = boto3.Session().get_credentials()\nfirst = keys._expiry_time\n\
                 while keys.access_key and keys._expiry_time == first: time.sleep(0.5)\n\
                 note(requests.get(os.environ['AWS_CONTAINER_CREDENTIALS_FULL_URI']).status_code)";
    function(&mut world, lines, &format!("role_arn = '{ROLE}/brief'"));
    world.put(1);
    let _run = world.run("--config fanlog.toml --from oldest");
    assert_eq!(await_notes(&world, 1), ["401"]);
    assert_eq!(sts.lock().len(), 2);
}

fn configure(world: &World) {
    let table = |name: &str, role: &str| {
        format!(
            "[processor.{name}]\nfunction = '{FUNCTION}'\nfirst_backoff = '10ms'\n{role}\nmax_attempts = 1\n\
             on_exhausted = 'dead-letter'\ndead_letter_destination = 'arn:aws:sqs:us-east-1:123456789012:sqs'\n"
        )
    };
    let tables = [
        table("a", &format!("role_arn = '{ROLE}/billing'")),
        table("b", "role_arn = 'none'"),
        table("c", ""),
    ];
    world.file(
        "fanlog.toml",
        format!("stream = 'orders'\nrole_arn = '{ROLE}/reader'\n{}", tables.concat()),
    );
}

#[test]
fn a_function_and_a_destination_are_called_with_their_processors_role() {
    let mut world = World::new(1);
    let (_sts, aws) = (serve_sts(&mut world), Services::start(&mut world));
    configure(&world);
    world.stream.put("key", "poison").unwrap();
    let _run = world.run("--config fanlog.toml --from oldest");
    until("three documents", || aws.ask("GET /seen")["sqs"].as_array().unwrap().len() == 3);
    let keys = json!(["billing", "reader", "test"]);
    assert_eq!(aws.ask("GET /callers"), json!({"lambda": keys, "sqs": keys}));
}

#[test]
fn check_assumes_each_role_and_prints_a_policy_for_each() {
    let mut world = World::new(1);
    let (_sts, _aws) = (serve_sts(&mut world), Services::start(&mut world));
    configure(&world);
    let checked = world.ok("check --config fanlog.toml").stdout;
    assert!(
        checked.lines().any(|it| it.starts_with("ok")
            && it.contains("sts:AssumeRole")
            && it.ends_with("role/billing")),
        "{checked}"
    );

    let policies: Value =
        serde_json::from_str(&world.ok("check --config fanlog.toml --policy").stdout).unwrap();
    let sids = |role: &str| {
        let statements = policies[role]["Statement"].as_array().unwrap().iter();
        Vec::from_iter(statements.map(|it| it["Sid"].as_str().unwrap())).join(" ")
    };
    let (billing, reader, own) =
        (format!("{ROLE}/billing"), format!("{ROLE}/reader"), "fanlog's own credentials");
    let calls = "InvokeFunctions ReadFunctionTimeouts QueueFailures";
    assert_eq!(sids(&billing), calls);
    assert_eq!(sids(&reader), format!("ReadStream UseConsumer {calls}"));
    assert_eq!(sids(own), format!("{calls} AssumeRoles"));
    assert_eq!(policies[own]["Statement"][3]["Resource"], json!([billing, reader]));

    // A name is looked for in the caller's account.
    world.file("fanlog.toml", world.lines("fanlog.toml").join("\n").replace(FUNCTION, "f"));
    let policies: Value =
        serde_json::from_str(&world.ok("check --config fanlog.toml --policy").stdout).unwrap();
    for (role, account) in [(own, "*"), (&billing, "999999999999")] {
        let function = format!("arn:aws:lambda:us-east-1:{account}:function:f");
        assert_eq!(policies[role]["Statement"][0]["Resource"], json!([function]));
    }
}

#[test]
fn a_role_that_cannot_work_is_refused_with_its_line() {
    let world = World::new(1);
    let role = format!("role_arn = '{ROLE}/billing'");
    for (lines, words) in [
        ("role_arn = 'billing'\nfunction = 'f'".into(), "is not an ARN"),
        ("external_id = 'x1'\nfunction = 'f'".into(), "has no meaning without role_arn"),
        (format!("{role}\nwebhook = 'http://127.0.0.1:1/'"), "has no meaning without kcl"),
        (format!("{role}\nkcl = ['sh']\nenv.AWS_PROFILE = 'x'"), "keep one"),
    ] {
        world.file("fanlog.toml", format!("[processor.p]\n{lines}"));
        world.start("run --stream orders --config fanlog.toml").finish().failed(&["line 2", words]);
    }
}
