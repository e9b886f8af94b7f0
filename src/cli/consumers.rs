//! `fanlog consumers`: lists the stream's registered consumers, each of which costs money.

use serde_json::json;

use super::output::{self, table};
use super::which::Which;
use crate::kinesis::ConsumerRef;
use crate::kinesis::consumers::{self, Registered};
use crate::outcome::Outcome;
use crate::tools::client::Purpose;
use crate::tools::target::Target;
use crate::{Error, text};

#[derive(Debug, clap::Args)]
#[command(after_help = "`fanlog deregister --consumer-name NAME` removes one.

Examples:
  fanlog consumers --stream orders
  fanlog consumers --data-dir ./orders --json")]
pub(super) struct Args {
    #[command(flatten)]
    which: Which,
    /// Print a JSON object a line
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args) -> Outcome {
    let settings = args.which.settings().await?;
    let target = Target::of(&settings, Purpose::Look).await?;
    let (api, own) = (&target.api, target.own_consumer(target.fixed().await?));
    let ours = settings.consumer()?.or(own.map(ConsumerRef::Name));
    let is_ours = |it: &Registered| match &ours {
        Some(ConsumerRef::Name(name)) => it.name == *name,
        Some(ConsumerRef::Arn(arn)) => it.arn == *arn,
        None => false,
    };
    let registered = api.list_consumers(&api.describe().await?.arn).await.map_err(Error::from)?;

    if args.json {
        let describe = |it: &Registered| {
            json!({
                "name": it.name,
                "arn": it.arn,
                "status": it.status,
                "created": text::time(it.created).to_string(),
                "ours": is_ours(it),
                "made_up": consumers::is_made_up(&it.name),
            })
        };
        return output::print_json(registered.iter().map(describe)).await;
    }
    let row = |it: &Registered| {
        let whose = match (is_ours(it), consumers::is_made_up(&it.name)) {
            (true, _) => "ours",
            (false, true) => "a directory's own",
            (false, false) => "",
        };
        let [name, status] = [&it.name, &it.status].map(|it| text::printable(it));
        [name, status.to_lowercase(), text::time(it.created).to_string(), whose.into()]
    };
    let rows = match registered.is_empty() {
        true => String::new(),
        false => table(["CONSUMER", "STATUS", "REGISTERED", "WHOSE"], registered.iter().map(row)),
    };
    output::print(format!("{rows}{}\n", consumers::slots(registered.len()))).await
}
